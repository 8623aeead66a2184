"""Distributed routers in a cloud of a stock host and two of ours, with the stock L3 agent on each.

`stock` and `one` can do SNAT, and `two` is a plain compute host.
"""

import socket
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import permutations

import pytest

from lab import PORTWRIGHT, STOCK, Cloud, Traffic, Vm, tcp, udp
from lab.processes import merged
from portwright.testing import wait_until

from .test_tunnel_types import ALL_TUNNELS

L3 = "neutron-l3-agent"
MODES = {"stock": "dvr_snat", "one": "dvr_snat", "two": "dvr"}
SETTINGS = {
    "DEFAULT": {"router_distributed": True, "max_l3_agents_per_router": 2, "ha_vrrp_advert_int": 1},
    "agent": {"enable_distributed_routing": True},
}
OUTSIDE = "203.0.113.250"
PATIENCE = 180


@dataclass
class Site:
    """A router, and by network type and host, the guests behind it."""

    router: dict
    vms: dict[str, dict[str, Vm]]


def start_l3(host, mode):
    # The L3 agent forwards IPv6 only on a host that has it on, and a sandbox starts without.
    host.box.namespace.sysctl({"ipv6/conf/default/disable_ipv6": 0})
    host.settings["DEFAULT"] |= {"agent_mode": mode, "ha_confs_path": host.box.directory / "ha"}
    host.start(L3)


@pytest.fixture(scope="module")
def cloud():
    with Cloud(shared=merged(ALL_TUNNELS, SETTINGS)) as cloud:
        for name, mode in MODES.items():
            host = cloud.add_host(name)
            host.start(STOCK if name == "stock" else PORTWRIGHT)
            start_l3(host, mode)
        for host in cloud.hosts.values():
            cloud.wait_for_agents(host, 2)
        yield cloud


@pytest.fixture(autouse=True)
def logs(cloud, request):
    failed = request.session.testsfailed
    yield
    for host in cloud.hosts.values():
        for name in (L3, STOCK if STOCK in host.daemons else PORTWRIGHT):
            if request.session.testsfailed > failed:
                print(f"--- {name} on {host.name}\n{host.daemons.log(name)[-4000:]}")
        if PORTWRIGHT in host.daemons:
            assert "Traceback" not in host.agent.log


@pytest.fixture(scope="module")
def group(cloud):
    return cloud.group(tcp(22), tcp(22, ethertype="IPv6"), udp(5000))


@pytest.fixture(scope="module")
def external(cloud):
    """A flat network, with the controller on it as the world outside."""
    provider = {"provider:network_type": "flat", "provider:physical_network": "flat"}
    network = cloud.api.create("networks", {"router:external": True, **provider})
    subnet = {"cidr": "203.0.113.0/24", "ip_version": 4, "enable_dhcp": False}
    pool = {
        "gateway_ip": OUTSIDE,
        "allocation_pools": [{"start": "203.0.113.2", "end": "203.0.113.99"}],
    }
    cloud.api.create("subnets", {"network_id": network["id"], **subnet, **pool})
    cloud.controller.namespace.ip([f"address add {OUTSIDE}/24 dev flat"])
    # The userspace datapath forwards frames as they are, so checksums must be filled in.
    cloud.controller.namespace.run("ethtool", "--offload", "flat", "tx", "off")
    return network


def boot(cloud, host, network, group):
    """A guest that reaches everything but its own subnets through their gateways."""
    vm = cloud.boot(host, cloud.port(network, host, [group]))
    subnets = {s["id"]: s for s in cloud.api.find("subnets", f"network_id={network['id']}")}
    for fixed in vm.port["fixed_ips"]:
        subnet = subnets[fixed["subnet_id"]]
        vm.guest.add_addresses([f"{fixed['ip_address']}/{subnet['cidr'].partition('/')[2]}"])
        ways = ["10.0.0.0/8", "203.0.113.0/24"] if subnet["ip_version"] == 4 else ["2001:db8::/32"]
        for way in ways:
            vm.guest.run("ip", "route", "add", way, "via", subnet["gateway_ip"], "dev", "eth0")
    for port in (22, 23):
        vm.guest.listen(port)
    return vm


def build(cloud, group, external, kinds, hosts, *, ipv6=(), **fields):
    gateway = {"external_gateway_info": {"network_id": external["id"]}}
    router, vms = cloud.api.create("routers", gateway | fields), {}
    for kind in kinds:
        network = cloud.network(kind)
        subnets = network["subnets"]
        if kind in ipv6:
            cidr = f"2001:db8:{ipv6.index(kind) + 1}::/64"
            given = {"network_id": network["id"], "cidr": cidr, "enable_dhcp": False}
            subnets = [*subnets, cloud.api.create("subnets", given | {"ip_version": 6})["id"]]
        for subnet in subnets:
            path = f"routers/{router['id']}/add_router_interface"
            cloud.api.request("PUT", path, {"subnet_id": subnet})
        vms[kind] = {name: boot(cloud, cloud.hosts[name], network, group) for name in hosts}
    cloud.api.wait_for_status(vm.id for each in vms.values() for vm in each.values())
    return Site(router, vms)


@pytest.fixture(scope="module")
def site(cloud, group, external):
    kinds = ("vxlan", "vlan", "gre", "geneve")
    return build(cloud, group, external, kinds, MODES, ipv6=kinds[:2])


def address(vm, version):
    addresses = (fixed["ip_address"] for fixed in vm.port["fixed_ips"])
    return next(each for each in addresses if (":" in each) == (version == 6))


def assert_routes(source, target, version=4):
    ip = address(target, version)
    way = f"{source.ip} on {source.port['binding:host_id']} to reach {ip}"
    wait_until(lambda: source.guest.connects(ip, 22), way, PATIENCE)
    assert not source.guest.connects(ip, 23, timeout=0.3)


def seen_outside_as(cloud, vm):
    """The address from which a guest's connection comes to the world outside."""
    with cloud.controller.namespace.socket(socket.AF_INET, socket.SOCK_STREAM) as listener:
        listener.bind((OUTSIDE, 0))
        listener.listen()
        listener.settimeout(PATIENCE)
        port = listener.getsockname()[1]
        wait_until(lambda: vm.guest.connects(OUTSIDE, port), f"{vm.ip} to get out", PATIENCE)
        connection, (source, _) = listener.accept()
        connection.close()
        return source


def gateway_address(site):
    return site.router["external_gateway_info"]["external_fixed_ips"][0]["ip_address"]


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
    def reached_from_outside(ip, port):
        with cloud.controller.namespace.socket(socket.AF_INET, socket.SOCK_STREAM) as client:
            client.settimeout(1)
            return client.connect_ex((ip, port)) == 0

    floating = {
        cloud.api.create("floatingips", {"floating_network_id": external["id"], "port_id": vm.id})[
            "floating_ip_address"
        ]: vm
        for vm in site.vms["gre"].values()
    }
    for ip, vm in floating.items():
        wait_until(lambda ip=ip: reached_from_outside(ip, 22), f"{ip} to answer", PATIENCE)
        assert not reached_from_outside(ip, 23)
        assert seen_outside_as(cloud, vm) == ip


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

    def masters():
        states = ((host, host.box.directory / "ha" / id_ / "state") for host in candidates)
        return [host for host, path in states if path.exists() and path.read_text() == "primary"]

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
