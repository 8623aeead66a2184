"""Trunks behind a distributed router, in a cloud of a stock host and two of ours.

`one` does SNAT. The others are in the L3 agent's mode `dvr_no_external`, so `one` also holds their
guests' floating IPs.
"""

import json
import os
from contextlib import ExitStack
from itertools import permutations

import pytest

from lab import PORTWRIGHT, STOCK, Traffic, endpoint, seed_ports, tcp, udp
from lab.processes import merged
from lab.trunks import Trunk
from portwright.testing import Sandbox, frames, wait_until
from tests.neutron.config.test_installers import CHARM, COMMON, KOLLA
from tests.support.faults import wait_until_equal

from . import routers
from .routers import PATIENCE, assert_routes
from .trunked_vm import TrunkedVm

MODES = {"stock": "dvr_no_external", "one": "dvr_snat", "two": "dvr_no_external"}
PARENT, ON_VXLAN, ON_VLAN = 0, 100, 200
KINDS = {PARENT: "gre", ON_VXLAN: "vxlan", ON_VLAN: "vlan"}


@pytest.fixture(scope="module")
def cloud():
    with routers.routing_cloud(MODES) as cloud:
        yield cloud


@pytest.fixture(autouse=True)
def logs(cloud, request):
    yield from routers.checked_logs(cloud, request)


@pytest.fixture(scope="module")
def group(cloud):
    return cloud.group(tcp(22), udp(5000) | {"port_range_max": 5009})


@pytest.fixture(scope="module")
def external(cloud):
    return routers.external_network(cloud)


@pytest.fixture(scope="module")
def site(cloud, group, external):
    """A router with three networks, and on each host a plain guest for each of them."""
    return routers.build(cloud, group, external, KINDS.values(), MODES)


@pytest.fixture(scope="module")
def machines(cloud, site, group):
    """On each host, a machine that has a port on each of those networks."""
    networks = {
        tag: {"id": site.vms[kind]["one"].port["network_id"]} for tag, kind in KINDS.items()
    }
    # Neutron refuses a subport with a larger MTU than its parent's.
    cloud.api.update("networks", networks[ON_VLAN]["id"], {"mtu": 1450})
    with Sandbox() as inside:
        made = {n: TrunkedVm(cloud, inside, h, networks, group) for n, h in cloud.hosts.items()}
        for machine in made.values():
            machine.wait_until_settled()
        yield made


def assert_verified(cloud):
    for host in (host for host in cloud.hosts.values() if PORTWRIGHT in host.daemons):
        wait_until_equal(host.agent)


def patch_ports(host, machine):
    names = {f"{prefix}-{vm.id[:11]}" for vm in machine.vms.values() for prefix in ("tpi", "spi")}
    return names.intersection(host.box.vsctl("list-ports", host.box.bridge).split())


@pytest.mark.parametrize(
    ("left", "right"),
    [(PARENT, PARENT), (ON_VXLAN, ON_VXLAN), (ON_VLAN, ON_VLAN), (ON_VXLAN, ON_VLAN)],
    ids=["parents", "vxlan", "vlan", "routed"],
)
def test_a_trunks_ports_meet_between_every_pair_of_hosts(cloud, machines, left, right):
    for source, target in permutations(machines.values(), 2):
        assert_routes(source.vms[left], target.vms[right])
    assert_verified(cloud)


def test_hosts_without_an_external_network_have_snat_and_floating_ips(
    cloud, site, external, machines
):
    vms = [*site.vms["vlan"].values(), *(each.vms[ON_VXLAN] for each in machines.values())]
    for vm in vms:
        assert routers.seen_outside_as(cloud, vm) == routers.gateway_address(site)
    routers.assert_floating_ips_work(cloud, external, vms)
    with_gateway = [n for n, h in cloud.hosts.items() if "fip-" in h.box.run("ip", "netns").stdout]
    assert with_gateway == ["one"]


def assert_reachable(site, machine):
    """From each host, on each port's own network and through the router."""
    for name in MODES:
        for tag, kind in KINDS.items():
            assert_routes(site.vms[kind][name], machine.vms[tag])
        assert_routes(machine.vms[ON_VLAN], site.vms["vxlan"][name])


@pytest.mark.parametrize(("source", "target"), [("two", "one"), ("two", "stock"), ("stock", "two")])
def test_a_migration_that_is_called_off_leaves_the_subports_at_home(
    cloud, site, machines, source, target
):
    """LP 1914747, LP 1988549."""
    machine, target = machines[source], cloud.hosts[target]
    machine.prepare(target)
    machine.call_off(target)

    machine.wait_for_ports()
    # The server sets the trunk DOWN when Nova takes its mark back, and a stock source leaves it so.
    if PORTWRIGHT in machine.host.daemons:
        machine.trunk.wait_until_active()
    assert_reachable(site, machine)
    if PORTWRIGHT in target.daemons:
        wait_until(lambda: not patch_ports(target, machine), "the target's pairs to go", PATIENCE)
    assert_verified(cloud)


def test_subports_follow_a_guest_to_a_stock_host_back_and_to_another_of_ours(cloud, site, machines):
    """LP 1914747, LP 1997025."""
    machine, peer, left, resumed = machines["two"], site.vms["vlan"]["one"], [], []
    with (
        Traffic(machine.vms[ON_VLAN], peer, 5000) as out,
        Traffic(peer, machine.vms[ON_VLAN], 5010) as denied,
    ):
        for name in ("stock", "one", "two"):
            source, target = machine.host, cloud.hosts[name]
            begin = out.wait_until_flowing()
            machine.prepare(target)
            if PORTWRIGHT in source.daemons:
                # A stock target has the subports bound to it by now, but the guest is still here.
                assert out.lost(begin, out.wait_until_flowing()) == []
            left.append(len(denied.sent))
            machine.resume_on(target)
            resumed.append(len(denied.sent))
            if PORTWRIGHT in target.daemons:
                out.wait_until_flowing()  # Neutron still has every port on the source.
            machine.finish(target)

            machine.wait_until_settled()
            assert_reachable(site, machine)
            if PORTWRIGHT in source.daemons:
                wait_until(
                    lambda s=source: not patch_ports(s, machine), "the pairs to go", PATIENCE
                )
    # The stock agent opens a port before it filters it, and Nova does not wait for a subport.
    print("denied datagrams that passed:", sorted(denied.arrived), "and the moves:", resumed)
    assert denied.arrived <= set(range(left[0], resumed[1]))
    assert_verified(cloud)


def preflight_with(host, *layers):
    """The installer's files, but for the lab's own addresses, bridges and datapath."""
    usual = host.settings
    own = {section: usual[section] for section in ("ovs", "oslo_concurrency")}
    host.settings = merged({"DEFAULT": usual["DEFAULT"]}, *layers, own)
    try:
        result = host.portwright("preflight", "--json")
    finally:
        host.settings = usual
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def test_kollas_settings_pass_preflight_on_a_routing_host_with_a_trunk_and_a_log(cloud, machines):
    machine = machines["stock"]
    logged = {"resource_type": "security_group", "target_id": machine.vms[ON_VXLAN].id}
    cloud.api.create("log/logs", logged)
    findings = preflight_with(machine.host, COMMON, KOLLA)
    assert findings["unsupported"] == []
    changes = "\n".join(findings["changes"])
    assert "would pass nothing" not in changes
    for words in ("distributed router", "log lines", f"port {machine.vms[ON_VXLAN].id} (spi-"):
        assert words in changes


def test_the_charms_settings_pass_preflight_on_a_host_with_a_gre_guest(cloud, group):
    host = cloud.add_host()
    try:
        host.settings = merged(host.settings, CHARM, {"ovs": host.settings["ovs"]})
        host.start(STOCK)
        cloud.wait_for_agents(host)
        vm = cloud.boot(host, cloud.port(cloud.network("gre"), host, [group]))
        cloud.api.wait_for_status([vm.id])
        findings = preflight_with(host, COMMON, CHARM)
    finally:
        cloud.remove_host(host)
    assert (findings["ports"], findings["unsupported"]) == (1, [])
    assert "igmp_snooping_enable" in str(findings["no_effect"])


def test_a_routing_host_with_a_trunk_is_adopted_and_released_under_traffic(cloud, site, machines):
    """LP 2069543."""
    host, machine = cloud.hosts["stock"], machines["stock"]
    near, far = machine.vms, machines["two"].vms
    pairs = {
        "a parent": (near[PARENT], far[PARENT]),
        "a subport on VXLAN": (near[ON_VXLAN], far[ON_VXLAN]),
        "a subport on a VLAN": (near[ON_VLAN], far[ON_VLAN]),
        "a subport, routed": (near[ON_VXLAN], far[ON_VLAN]),
        "a plain port, routed": (site.vms["vlan"]["stock"], site.vms["vxlan"]["two"]),
    }
    preflight = host.portwright("preflight")
    assert preflight.returncode == 0, preflight.stdout + preflight.stderr
    with ExitStack() as running:
        allowed, denied = {}, []
        for number, (name, (here, there)) in enumerate(pairs.items()):
            for way, ends in (("out", (here, there)), ("in", (there, here))):
                allowed[f"{name}, {way}"] = running.enter_context(Traffic(*ends, 5000 + number))
            denied.append(running.enter_context(Traffic(there, here, 5010 + number)))

        def report(step, begins):
            ends = {name: traffic.wait_until_flowing() for name, traffic in allowed.items()}
            gaps = {n: round(t.interruption(begins[n], ends[n]), 2) for n, t in allowed.items()}
            print(f"seconds lost to the {step}, at load {os.getloadavg()[0]:.1f}:", gaps)
            return ends

        marks = {name: traffic.wait_until_flowing() for name, traffic in allowed.items()}
        host.daemons.stop(STOCK)
        host.start_portwright()
        wait_until(lambda: "br-tun" not in host.box.vsctl("list-br"), "br-tun to go", PATIENCE)
        marks = report("adoption", marks)
        assert_verified(cloud)
        machine.wait_until_settled()

        host.daemons.stop(PORTWRIGHT)
        released = host.portwright("release")
        assert released.returncode == 0, released.stderr
        host.start(STOCK)
        finished = host.portwright("release", "--finish")
        assert finished.returncode == 0, finished.stderr
        report("release", marks)
    assert [len(traffic.arrived) for traffic in denied] == [0] * len(pairs)
    assert host.box.vsctl("get", "Port", machine.tap, "tag").strip() == "[]"
    machine.wait_until_settled()
    assert_reachable(site, machine)


def test_a_trunk_is_active_only_when_all_of_50_new_subports_pass_traffic(cloud, group):
    """LP 2095152, LP 1828375."""
    host, network = cloud.hosts["two"], cloud.network()
    subports = dict(enumerate(seed_ports(cloud.controller, network, group, 50), 1))
    trunk = Trunk(cloud, cloud.port(network, None, [group]), {})
    peer = cloud.port(network, host, [], port_security_enabled=False)
    guest, sender = host.box.add_wires([None, None], plug=False)
    host.plug([(sender.name, peer)])
    trunk.bind(host)
    trunk.plug(host, guest.name)
    cloud.api.wait_for_status([trunk.parent["id"], peer["id"]])
    trunk.wait_until_active()

    trunk.add(subports)
    trunk.wait_until_active()
    for number, expected in ((5000, subports.keys()), (5010, set())):
        probes = [frames.udp(endpoint(peer), endpoint(port), number) for port in subports.values()]
        arrived = host.box.exchange(sender, probes, [guest]).get(guest, [])
        assert {int.from_bytes(frame[14:16]) for frame in arrived} == expected
