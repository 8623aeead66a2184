"""Seven capabilities on one port, each made with the `openstack` client, under either agent.

`a` has them and sends to `b`. `c` is the chain's appliance, and `tap` the collector, which is on
another network and has port security.
"""

import itertools
import json
import time

import pytest

from lab import FWAAS, PORTWRIGHT, SFC, STOCK, TAAS, Cloud, endpoint
from portwright.testing import wait_until
from tests.features.together import (
    ALL,
    BURST_KILOBITS,
    CHAINED,
    FIREWALLED,
    KBPS,
    MARK,
    UNSENDABLE,
    probes,
    read_fates,
)

PATIENCE = 90
_IN_FLIGHT = 1.0
_TAGGED = b"\x81\x00"


@pytest.fixture(scope="module")
def cloud():
    settings = {"DEFAULT": {"service_plugins": "qos,log"}}
    with Cloud(shared=settings, plugins=[TAAS, FWAAS, SFC]) as cloud:
        yield cloud


def start_host(cloud, name, agent):
    host = cloud.add_host(name)
    host.settings["agent"]["extensions"] = "qos,log,taas,fwaas_v2,sfc"
    host.settings["fwaas"] = {"firewall_l2_driver": "ovs"}
    host.settings["network_log"] = {"local_output_log_base": host.box.directory / "connections"}
    if agent == STOCK:
        # Its other way to limit is the kernel's policer, which the userspace datapath goes round.
        host.settings["ovs"]["qos_meter_bandwidth"] = True
    host.start(agent)
    return host


class Site:
    """The four ports. `a` and `b` are on the host `near`, and the other two on `far`."""

    def __init__(self, cloud, near, far):
        self.cloud, self.near = cloud, near
        self._numbers = itertools.count()
        for host in (near, far):
            cloud.wait_for_agents(host)
        network, group = cloud.network(), cloud.group({"direction": "ingress"})
        # The firewall plugin would put a guest's port in the default group as it is bound.
        ownerless = {"device_owner": "", "device_id": "guest"}
        self.ports = {
            "a": cloud.port(network, near, [group], **ownerless),
            "b": cloud.port(network, near, [group], **ownerless),
            "c": cloud.port(network, far, [], port_security_enabled=False, **ownerless),
            "tap": cloud.port(cloud.network(), far, [cloud.group()], **ownerless),
        }
        self.ids = {name: port["id"] for name, port in self.ports.items()}
        cloud.api.update("ports", self.ids["a"], {"device_owner": "compute:nova"})
        self.wires = {}
        for name, port in self.ports.items():
            host = near if name in "ab" else far
            self.wires[name] = host.box.add_wire(port["id"], plug=False)
            host.plug([(self.wires[name].name, port)])
        cloud.api.wait_for_status(self.ids.values())

    def mac(self, name):
        return bytes.fromhex(self.ports[name]["mac_address"].replace(":", ""))

    def run(self, command):
        """Runs the client. `{name}` stands for the id of a port, or of what `create` has made."""
        return self.cloud.openstack(*command.format(**self.ids).split())

    def create(self, name, command):
        made = json.loads(self.run(f"{command} --format json"))
        self.ids[name] = made.get("id") or made["ID"]

    def add(self, capability):
        getattr(self, f"_add_{capability.replace(' ', '_')}")()

    def _add_security_group(self):
        self.create("udp", "security group create udp")
        defaults = self.run("security group rule list {udp} --format value --column ID")
        self.run(f"security group rule delete {defaults}")
        rule = f"--egress --protocol udp --dst-port 1:{UNSENDABLE - 1}"
        self.run(f"security group rule create {rule} {{udp}}")
        self.run("port set --no-security-group --security-group {udp} {a}")

    def _add_mark(self):
        self.create("gold", "network qos policy create gold")
        self.run(f"network qos rule create --type dscp-marking --dscp-mark {MARK} {{gold}}")
        self.run("port set --qos-policy {gold} {a}")

    def _add_limit(self):
        limit = f"--egress --max-kbps {KBPS} --max-burst-kbits {BURST_KILOBITS}"
        self.run(f"network qos rule create --type bandwidth-limit {limit} {{gold}}")

    def _add_log(self):
        self.run("network log create --resource-type security_group --event ALL --target {a} audit")

    def _add_firewall_group(self):
        rule = "firewall group rule create"
        self.create("deny", f"{rule} --action deny --protocol udp --destination-port {FIREWALLED}")
        self.create("allow", f"{rule} --action allow --protocol udp")
        rules = "--firewall-rule {deny} --firewall-rule {allow}"
        self.create("policy", f"firewall group policy create {rules} edge")
        policies = "--ingress-firewall-policy {policy} --egress-firewall-policy {policy}"
        self.create("edge", f"firewall group create {policies} --port {{a}}")

    def _add_tap_flow(self):
        self.create("ids", "tap service create --port {tap}")
        self.create("watch", "tap flow create --port {a} --tap-service {ids} --direction BOTH")

    def _add_chain(self):
        self.create("box", "sfc port pair create --ingress {c} --egress {c} box")
        self.create("boxes", "sfc port pair group create --port-pair {box} boxes")
        ends = "--logical-source-port {a} --logical-destination-port {b}"
        # The plugin refuses two chains whose classifiers differ only in their ports.
        source = f"--source-ip-prefix {endpoint(self.ports['a']).ip}/32"
        traffic = f"--protocol udp {source} --source-port {CHAINED}:65535"
        self.create("high", f"sfc flow classifier create {ends} {traffic} high")
        parts = "--port-pair-group {boxes} --flow-classifier {high}"
        self.create("inspect", f"sfc port chain create {parts} inspect")

    def fates(self):
        """Opens new connections. The appliance's frames are kept in `steered`."""
        sent, ends = probes(next(self._numbers)), [endpoint(self.ports[name]) for name in "ab"]
        for probe in sent:
            self.wires["a"].send(probe.frame(*ends))
        time.sleep(_IN_FLIGHT)
        arrived = {name: wire.drain() for name, wire in self.wires.items()}
        # The stock agent leaves a VLAN tag on its copies.
        arrived["tap"] = [f[:12] + f[16:] if f[12:14] == _TAGGED else f for f in arrived["tap"]]
        # A port without port security also gets what a switch floods.
        own = self.mac("c")
        self.steered = arrived["c"] = [frame for frame in arrived["c"] if frame.startswith(own)]
        return read_fates(sent, arrived)

    def logged(self, fates):
        """The actions that the log has for these probes."""
        file = self.near.box.directory / "connections"
        lines = file.read_text().splitlines() if file.exists() else []
        marks = [f"{name}={p.source_port}" for p in fates for name in ("sport", "src_port")]
        ours = [line for line in lines if self.ids["a"] in line and any(m in line for m in marks)]
        return {action for action in ("ACCEPT", "DROP") if f"action={action}" in str(ours)}

    def wait_for(self, fate, lines):
        """Until all datagrams of one round meet their `fate`, and the log has these actions."""
        seen = {}

        def right():
            seen.clear()
            seen.update(self.fates())
            return all(seen[probe] == fate(probe) for probe in seen) and self.logged(seen) == lines

        try:
            wait_until(right, "the datagrams' fates", PATIENCE)
        except Exception as error:
            log = self.near.daemons.log(PORTWRIGHT)[-4000:]
            error.add_note(f"{seen}\n{self.logged(seen)}\n{log}")
            raise

    def wait_until_each_does_its_job(self, on):
        self.wait_for(lambda probe: probe.fate(on), {"ACCEPT", "DROP"} if "log" in on else set())


ORDER = ("security group", "mark", "limit", "log", "firewall group", "tap flow", "chain")


def test_each_does_its_job_on_one_port_and_again_after_restarts(cloud):
    hosts = near, far = [start_host(cloud, name, PORTWRIGHT) for name in ("near", "far")]
    site = Site(cloud, near, far)
    site.wait_until_each_does_its_job(set())
    for count, capability in enumerate(ORDER, 1):
        site.add(capability)
        site.wait_until_each_does_its_job(set(ORDER[:count]))
    passed_on = site.mac("b") + site.mac("c") + site.steered[0][12:]
    site.wires["c"].send(passed_on)
    assert site.wires["b"].receive(PATIENCE) == passed_on
    reported = {"taas/tap_services": "ids", "taas/tap_flows": "watch"}
    for collection, name in (reported | {"fwaas/firewall_groups": "edge"}).items():
        [made] = cloud.api.find(collection, f"id={site.ids[name]}")
        assert made["status"] == "ACTIVE", made

    for host in hosts:
        host.restart_portwright()
        host.wait_for_log("taps are in step", host.agent.log.rindex("in step with Neutron"))
    site.wait_until_each_does_its_job(ALL)
    for host in hosts:
        host.box.restart_vswitchd()
    site.wait_until_each_does_its_job(ALL)
    for host in hosts:
        assert host.agent.cli("verify").returncode == 0
        assert "Traceback" not in host.agent.log


def test_on_the_stock_agent_a_tap_or_a_chain_turns_the_others_off(cloud):
    """All on one host, which is the easiest case for it. docs/together.md has this result."""
    host = start_host(cloud, "stock", STOCK)
    site, on = Site(cloud, host, host), set()
    for capability in ORDER[: ORDER.index("tap flow")]:
        site.add(capability)
        on.add(capability)
        site.wait_for(lambda probe: probe.fate(on), {"DROP"} if "log" in on else set())

    site.add("tap flow")
    site.wait_for(lambda probe: probe.fate({"mark", "tap flow"}), set())

    def with_chain(probe):
        return probe.fate({"mark", "chain" if probe.source_port >= CHAINED else "tap flow"})

    site.add("chain")
    site.wait_for(with_chain, set())
