"""A cloud with distributed routers and the stock L3 agent, and what tests do in it."""

import socket
from contextlib import contextmanager
from dataclasses import dataclass

from lab import PORTWRIGHT, STOCK, Cloud, Vm
from lab.processes import merged
from portwright.testing import wait_until

from .test_tunnel_types import ALL_TUNNELS

L3 = "neutron-l3-agent"
SETTINGS = {
    "DEFAULT": {
        "service_plugins": "qos,router,trunk,log",
        "router_distributed": True,
        "max_l3_agents_per_router": 2,
        "ha_vrrp_advert_int": 1,
    },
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


@contextmanager
def routing_cloud(modes):
    """`modes` has each host's `agent_mode`. The host named `stock` has the stock agent."""
    with Cloud(shared=merged(ALL_TUNNELS, SETTINGS)) as cloud:
        for name, mode in modes.items():
            host = cloud.add_host(name)
            host.start(STOCK if name == "stock" else PORTWRIGHT)
            start_l3(host, mode)
        for host in cloud.hosts.values():
            cloud.wait_for_agents(host, 2)
        yield cloud


def checked_logs(cloud, request):
    failed = request.session.testsfailed
    yield
    for host in cloud.hosts.values():
        for name in (L3, STOCK if STOCK in host.daemons else PORTWRIGHT):
            if request.session.testsfailed > failed:
                print(f"--- {name} on {host.name}\n{host.daemons.log(name)[-4000:]}")
        if PORTWRIGHT in host.daemons:
            assert "Traceback" not in host.agent.log


def external_network(cloud):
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
    return configure(cloud, cloud.boot(host, cloud.port(network, host, [group])))


def configure(cloud, vm):
    """Has a guest reach everything but its own subnets through their gateways."""
    subnets = {s["id"]: s for s in cloud.api.find("subnets", f"network_id={vm.port['network_id']}")}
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


def masters_of(cloud, router_id):
    """The hosts whose `keepalived` takes itself for the master of an HA router."""
    hosts = cloud.hosts.values()
    states = ((host, host.box.directory / "ha" / router_id / "state") for host in hosts)
    return [host for host, path in states if path.exists() and path.read_text() == "primary"]


def gateway_address(site):
    return site.router["external_gateway_info"]["external_fixed_ips"][0]["ip_address"]


def assert_floating_ips_work(cloud, external, vms):
    def reached_from_outside(ip, port):
        with cloud.controller.namespace.socket(socket.AF_INET, socket.SOCK_STREAM) as client:
            client.settimeout(1)
            return client.connect_ex((ip, port)) == 0

    floating = {
        cloud.api.create("floatingips", {"floating_network_id": external["id"], "port_id": vm.id})[
            "floating_ip_address"
        ]: vm
        for vm in vms
    }
    for ip, vm in floating.items():
        wait_until(lambda ip=ip: reached_from_outside(ip, 22), f"{ip} to answer", PATIENCE)
        assert not reached_from_outside(ip, 23)
        assert seen_outside_as(cloud, vm) == ip
