"""Two hosts that run the first release are upgraded under traffic, one after the other."""

import json
import sys
from contextlib import ExitStack

import pytest

from portwright.testing import Agent, Sandbox, frames, wait_until
from tests.support.faults import GOLD, wait_until_equal
from tests.support.released import install_release, open_connection
from tests.support.states import A, B, C, allow, endpoint, group, network, port, state

CLIENT, SERVER, V1, V2 = map(endpoint, (11, 12, 21, 22))
SETTINGS = """
host = "{name}"
extensions = ["mirror", "log"]
[uplinks]
local_ip = "{address}"
peers = {{one = "{peers[0]}", two = "{peers[1]}"}}
bridge_mappings = {{wire = "br-ex"}}
l2_population = true
arp_responder = true
[[extension.mirror.sessions]]
port = "b"
to = "collector"
direction = "ingress"
"""
ONE, TWO = ({"binding:host_id": name} for name in ("one", "two"))
VLAN = {"provider:physical_network": "wire", "provider:segmentation_id": 100}
STATE = state(
    network(**{"provider:network_type": "vxlan", "provider:segmentation_id": 7}),
    network("tagged", **{"provider:network_type": "vlan"}, **VLAN),
    ("qos_policies", {"id": "gold", "rules": GOLD}),
    group("clients", allow("egress")),
    group("others", allow("egress")),
    group(
        "servers",
        allow("ingress", "udp", 5000, remote_group_id="clients"),
        allow("ingress", "tcp", 22, remote_ip_prefix=CLIENT.ip),
    ),
    port("a", "clients", qos_policy_id="gold", **ONE),
    port("c", "others", **ONE),
    port("client", "others", number=11, **ONE),
    port("v1", "clients", number=21, network_id="tagged", **ONE),
    port("b", "servers", **TWO),
    port("server", "servers", number=12, **TWO),
    port("v2", "servers", number=22, network_id="tagged", **TWO),
    port("collector", number=30, port_security_enabled=False, **TWO),
)


class ReleasedHost:
    """A sandbox with the released agent. `agent` can talk to it, and starts today's."""

    def __init__(self, box, release, settings):
        config, log = box.directory / "agent.toml", box.directory / "agent.log"
        config.write_text(settings)
        flags = ("--config", config, "--datapath", box.datapath)
        self.agent = Agent(box.namespace, flags, box.env["PORTWRIGHT_SOCKET"], log)
        command = (sys.executable, "-m", "portwright", "agent", *flags)
        self._process = box.spawn(*command, log=log, env={"PYTHONPATH": str(release)})

    def load(self, document):
        wait_until(lambda: "listening" in self.agent.log, "the released agent to start")
        self.agent.apply(document)
        for entry in document["ports"]:
            if entry["binding:host_id"] == self.agent.status()["host"]:
                self.agent.wait_for(entry["id"], "complete")

    def upgrade(self):
        self._process.terminate()
        assert self._process.wait(60) == 0
        self.agent.start()
        self.agent.wait()
        wait_until_equal(self.agent)


def request(sender, receiver):
    return lambda data: frames.udp(sender, receiver, 5000, source_port=40_000, payload=data)


def reply(sender, receiver):
    return lambda data: frames.udp(sender, receiver, 40_000, source_port=5000, payload=data)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_an_upgrade_loses_no_packet_and_cuts_no_connection(tmp_path):
    release = install_release(tmp_path)
    with Sandbox() as one, Sandbox() as two:
        peers = one.join(two).addresses
        one.join(two, bridge="br-ex", subnet=None)
        hosts = [
            ReleasedHost(box, release, SETTINGS.format(name=name, address=address, peers=peers))
            for box, name, address in zip((one, two), ("one", "two"), peers, strict=True)
        ]
        for box in (one, two):
            box.add_bridge()
        a, c, v1 = one.add_wires(["a", "c", "v1"])
        b, v2, collector = two.add_wires(["b", "v2", "collector"])
        client = one.add_guest("client", CLIENT.mac, [CLIENT.ip])
        server = two.add_guest("server", SERVER.mac, [SERVER.ip])
        for host in hosts:
            host.load(STATE)
        # The servers have no egress rule, so only conntrack lets their replies through.
        ways = [
            (one, a, b, request(A, B)),
            (two, b, a, reply(B, A)),
            (one, a, collector, request(A, B)),
            (one, v1, v2, request(V1, V2)),
            (two, v2, v1, reply(V2, V1)),
        ]
        for box, sender, receiver, build in ways:
            probe = sender, build(b"")
            wait_until(lambda b=box, p=probe, r=receiver: r in b.delivered(*p), "a first packet")

        with ExitStack() as running:
            running.enter_context(open_connection(client, server, SERVER.ip, 22))
            allowed = [running.enter_context(box.stream(*way, rate=100)) for box, *way in ways]
            denied = running.enter_context(one.stream(c, b, request(C, B), rate=100))
            for host in hosts:
                host.upgrade()
                allowed[0].wait(20)
        assert [stream.lost for stream in allowed] == [[]] * len(ways)
        assert denied.arrived == 0

        marked = one.exchange(a, request(A, B)(b"marked"))[b]
        assert {frame[15] >> 2 for frame in marked if b"marked" in frame} == {26}
        assert "rate=1000000" in one.ofctl("dump-meters", one.bridge)

        def drop_is_logged():
            # The denied stream has used up the log's burst, so the first try may go unlogged.
            assert one.delivered(a, frames.tcp(A, B, 4242)) == set()
            return f"drop tcp port 4242 from {A.ip} at port b" in hosts[1].agent.log

        wait_until(drop_is_logged, "the drop to be logged")
        for host in hosts:
            assert "Traceback" not in host.agent.log
            (path := tmp_path / "state.json").write_text(json.dumps(STATE))
            assert "Nothing would change" in host.agent.cli("plan", path).stdout
