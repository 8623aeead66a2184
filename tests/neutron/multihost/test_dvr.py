"""Distributed routers in a cloud of a stock host and two of ours, with the stock L3 agent on each.

`stock` and `one` can do SNAT, and `two` is a plain compute host.
"""

import re
import time
import uuid
from contextlib import ExitStack
from functools import partial
from ipaddress import ip_address
from itertools import permutations

import pytest

from lab import PORTWRIGHT, STOCK, Traffic, endpoint, tcp, udp
from portwright.testing import wait_until

from .routers import (
    L3,
    PATIENCE,
    assert_floating_ips_work,
    assert_routes,
    boot,
    build,
    checked_logs,
    external_network,
    gateway_address,
    masters_of,
    routing_cloud,
    seen_outside_as,
)

MODES = {"stock": "dvr_snat", "one": "dvr_snat", "two": "dvr"}


@pytest.fixture(scope="module")
def cloud():
    with routing_cloud(MODES) as cloud:
        yield cloud


@pytest.fixture(autouse=True)
def logs(cloud, request):
    yield from checked_logs(cloud, request)


@pytest.fixture(scope="module")
def group(cloud):
    return cloud.group(tcp(22), tcp(22, ethertype="IPv6"), udp(5000))


@pytest.fixture(scope="module")
def external(cloud):
    return external_network(cloud)


@pytest.fixture(scope="module")
def site(cloud, group, external):
    kinds = ("vxlan", "vlan", "gre", "geneve")
    return build(cloud, group, external, kinds, MODES, ipv6=kinds[:2])


@pytest.mark.parametrize(
    ("left", "right", "version"), [("vxlan", "vlan", 4), ("gre", "geneve", 4), ("vxlan", "vlan", 6)]
)
def test_guests_of_two_networks_meet_between_every_pair_of_hosts(site, left, right, version):
    for source in site.vms[left].values():
        for target in site.vms[right].values():
            assert_routes(source, target, version)
            assert_routes(target, source, version)


@pytest.mark.parametrize("kind", ["gre", "geneve"])
def test_guests_of_one_network_meet_between_every_pair_of_hosts(site, kind):
    for source, target in permutations(site.vms[kind].values(), 2):
        assert_routes(source, target)


def test_snat_serves_every_host_from_a_stock_host_and_from_ours(cloud, site):
    agents = {each["host"]: each["id"] for each in cloud.api.find("agents", f"binary={L3}")}
    id_ = site.router["id"]
    for name in ("stock", "one"):
        (hosting,) = cloud.api.request("GET", f"routers/{id_}/l3-agents")["agents"]
        if hosting["host"] != name:
            cloud.api.delete(f"agents/{hosting['id']}/l3-routers", id_)
            cloud.api.request("POST", f"agents/{agents[name]}/l3-routers", {"router_id": id_})
            left = cloud.hosts[hosting["host"]].box
            wait_until(
                lambda box=left: "snat-" not in box.run("ip", "netns").stdout,
                "SNAT to move",
                PATIENCE,
            )
        for kind in ("vxlan", "vlan"):
            for vm in site.vms[kind].values():
                assert seen_outside_as(cloud, vm) == gateway_address(site)


def test_a_floating_ip_works_on_each_host(cloud, site, external):
    assert_floating_ips_work(cloud, external, site.vms["gre"].values())


def test_a_restart_of_our_agent_loses_no_routed_packet(cloud, site):
    """LP 2028795, LP 1775146."""
    here, there = site.vms["vxlan"]["two"], site.vms["vlan"]["stock"]
    with Traffic(here, there, 5000) as out, Traffic(there, here, 5000) as back:
        begins = [traffic.wait_until_flowing() for traffic in (out, back)]
        cloud.hosts["two"].restart_portwright()
        for traffic, begin in zip((out, back), begins, strict=True):
            assert traffic.lost(begin, traffic.wait_until_flowing()) == []


def test_a_host_whose_only_port_on_a_network_is_the_routers_gets_its_table(cloud, site, group):
    """LP 1773286."""
    network, source, host = cloud.network(), site.vms["vxlan"]["two"], cloud.hosts["two"]
    path = f"routers/{site.router['id']}/add_router_interface"
    cloud.api.request("PUT", path, {"subnet_id": network["subnets"][0]})
    assert_routes(source, boot(cloud, cloud.hosts["stock"], network, group))

    host.daemons.stop(PORTWRIGHT)
    unheard_of = boot(cloud, cloud.hosts["one"], network, group)
    cloud.api.wait_for_status([unheard_of.id])
    host.start_portwright()
    assert_routes(source, unheard_of)


@pytest.mark.parametrize("distributed", [True, False])
def test_an_ha_router_fails_over_between_a_stock_host_and_ours(cloud, group, external, distributed):
    """LP 2123911."""
    site = build(cloud, group, external, ["vxlan"], MODES, ha=True, distributed=distributed)
    id_, candidates = site.router["id"], [cloud.hosts[name] for name in ("stock", "one")]

    masters = partial(masters_of, cloud, id_)

    def set_ha_link(host, state):
        inside = "ip", "-n", f"{'snat' if distributed else 'qrouter'}-{id_}"
        links = host.box.run(*inside, "-brief", "link").stdout.split()
        name = next(word for word in links if word.startswith("ha-"))
        host.box.run(*inside, "link", "set", name.partition("@")[0], state)

    for failovers in range(3):
        wait_until(lambda: len(masters()) == 1, "one master", PATIENCE)
        (master,) = masters()
        for vm in site.vms["vxlan"].values():
            assert seen_outside_as(cloud, vm) == gateway_address(site)
        if failovers < 2:
            (standby,) = set(candidates) - {master}
            set_ha_link(master, "down")
            wait_until(lambda s=standby: masters() == [s], "the standby to take over", PATIENCE)
            set_ha_link(master, "up")

    # As after a reboot, our host's router runs before its switch has any flow.
    ours = cloud.hosts["one"]
    ours.daemons.stop(PORTWRIGHT)
    ours.box.ofctl("del-flows", ours.box.bridge)
    wait_until(lambda: len(masters()) == 2, "each to take itself for the master", PATIENCE)
    ours.start_portwright()
    wait_until(lambda: len(masters()) == 1, "one master again", PATIENCE)
    for vm in site.vms["vxlan"].values():
        assert seen_outside_as(cloud, vm) == gateway_address(site)


def vrrp_port_that_must_yield(cloud):
    """Ours, of a new HA router. Of two masters, the one with the lower address steps down."""
    for _ in range(20):
        # A project has an HA network of its own, so no other port keeps this one's flood entries.
        fields = {"ha": True, "distributed": False, "project_id": uuid.uuid4().hex}
        query = f"device_id={cloud.api.create('routers', fields)['id']}"
        wait_until(lambda q=query: len(cloud.api.find("ports", f"{q}&status=ACTIVE")) == 2, "VRRP")
        lower = min(cloud.api.find("ports", query), key=lambda port: ip_address(endpoint(port).ip))
        if lower["binding:host_id"] == "one":
            return lower
        cloud.api.delete("routers", lower["device_id"])
    raise AssertionError("Neutron always gave the stock host the lower address")


def test_two_masters_after_a_reboot_do_not_wait_for_the_guests_reports(cloud, group):
    ours, network, vrrp = cloud.hosts["one"], cloud.network(), vrrp_port_that_must_yield(cloud)
    masters = partial(masters_of, cloud, vrrp["device_id"])
    wait_until(lambda: len(masters()) == 1, "one master", PATIENCE)
    guests = [cloud.port(network, ours, [group])["id"] for _ in range(100)]
    wires = ours.box.add_wires(guests, plug=False)

    # After a reboot the port is down in Neutron, and l2population floods nothing to this host.
    device = "Interface", f"ha-{vrrp['id'][:11]}"
    ours.box.vsctl("remove", *device, "external_ids", "iface-id")
    cloud.api.wait_for_status([vrrp["id"]], "DOWN")
    wait_until(lambda: len(masters()) == 2, "two masters", PATIENCE)

    ours.box.plug(*wires)
    ours.agent.wait_for(guests[-1], "complete")
    start, began = len(ours.agent.log), time.monotonic()
    ours.box.vsctl("set", *device, f"external_ids:iface-id={vrrp['id']}")
    wait_until(lambda: len(masters()) == 1, "one master again", PATIENCE)
    print(f"seconds with two masters: {time.monotonic() - began:.1f}")
    cloud.api.wait_for_status(guests)
    reported = re.findall(r"reported port (\S+) up", ours.agent.log[start:])
    assert set(reported[reported.index(vrrp["id"]) :]) & set(guests)


def test_a_routing_host_is_adopted_and_released_under_traffic(cloud, site):
    host = cloud.hosts["stock"]
    here = site.vms["vxlan"]["stock"], site.vms["vlan"]["stock"]
    there = site.vms["vlan"]["two"], site.vms["vxlan"]["two"]
    preflight = host.portwright("preflight")
    assert preflight.returncode == 0, preflight.stdout + preflight.stderr
    with ExitStack() as running:
        ways = [*zip(here, there, strict=True), *zip(there, here, strict=True)]
        allowed = [running.enter_context(Traffic(*way, 5000)) for way in ways]
        denied = [running.enter_context(Traffic(*way, 5001)) for way in ways[2:]]

        def interruptions(begins):
            ends = [traffic.wait_until_flowing() for traffic in allowed]
            spans = zip(allowed, begins, ends, strict=True)
            return ends, [round(traffic.interruption(*span), 2) for traffic, *span in spans]

        marks = [traffic.wait_until_flowing() for traffic in allowed]
        host.daemons.stop(STOCK)
        host.start_portwright()
        wait_until(lambda: "br-tun" not in host.box.vsctl("list-br"), "the tunnel bridge to go")
        marks, gaps = interruptions(marks)
        print("seconds lost to the adoption:", gaps)

        host.daemons.stop(PORTWRIGHT)
        released = host.portwright("release")
        assert released.returncode == 0, released.stderr
        host.start(STOCK)
        print("seconds lost to the release:", interruptions(marks)[1])
    assert [len(traffic.arrived) for traffic in denied] == [0, 0]
