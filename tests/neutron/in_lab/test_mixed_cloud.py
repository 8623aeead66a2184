"""A stock host and one of ours in one cloud, driven by the `openstack` client."""

import json
import socket

import pytest

from lab import PORTWRIGHT, STOCK
from portwright.testing import wait_until

SEGMENTS = {
    "vxlan": "",
    "vlan": "--provider-physical-network vlans",
    "flat": "--provider-physical-network flat",
}


def create(cloud, command):
    return json.loads(cloud.openstack(*command.split(), "--format", "json"))


def reaches(source, target, port):
    return wait_until(lambda: source.guest.connects(target.ip, port), f"{target.ip}:{port}")


def leased(cloud, host, network, group):
    options = f"--host {host.name} --device-owner compute:nova --security-group {group}"
    port = create(cloud, f"port create --network {network} {options} vm")
    vm = cloud.boot(host, port, dhcp=True)
    cloud.api.wait_for_status([vm.id])
    assert vm.guest.lease(120).address == vm.ip
    vm.guest.listen(22)
    vm.guest.listen(23)
    return vm


@pytest.fixture(scope="module")
def groups(cloud):
    """`members` lets its own members in on TCP 22. `others` lets nothing in."""
    for name in ("members", "others"):
        create(cloud, f"security group create {name}")
    create(
        cloud, "security group rule create --proto tcp --dst-port 22 --remote-group members members"
    )


@pytest.mark.parametrize("kind", SEGMENTS)
def test_guests_lease_and_meet_with_remote_groups_enforced_both_ways(
    cloud, stock, ours, groups, kind
):
    create(cloud, f"network create --provider-network-type {kind} {SEGMENTS[kind]} {kind}")
    create(cloud, f"subnet create --network {kind} --subnet-range {cloud.next_cidr()} {kind}")
    here, there = (leased(cloud, host, kind, "members") for host in (ours, stock))
    assert cloud.openstack("port", "show", here.id, "-f", "value", "-c", "status") == "ACTIVE"

    for source, target in ((here, there), (there, here)):
        assert reaches(source, target, 22)
        assert not source.guest.connects(target.ip, 23, timeout=1)

    # Each guest leaves the group in turn, and the other's host must shut it out.
    ids = {g["name"]: g["id"] for g in cloud.api.find("security-groups")}
    for source, target in ((here, there), (there, here)):
        cloud.api.update("ports", source.id, {"security_groups": [ids["others"]]})
        wait_until(lambda s=source, t=target: not s.guest.connects(t.ip, 22), "the guest to be out")
        cloud.api.update("ports", source.id, {"security_groups": [ids["members"]]})
        assert reaches(source, target, 22)


def test_guests_route_through_the_stock_router_agent(cloud, stock, ours, groups):
    create(cloud, "router create router")
    vms = []
    for name, kind in (("left", "vxlan"), ("right", "vlan")):
        create(cloud, f"network create --provider-network-type {kind} {SEGMENTS[kind]} {name}")
        subnet = create(
            cloud, f"subnet create --network {name} --subnet-range {cloud.next_cidr()} {name}"
        )
        cloud.openstack("router", "add", "subnet", "router", name)
        vm = leased(cloud, ours, name, "members")
        vm.guest.run(
            "ip", "route", "add", "10.0.0.0/8", "via", subnet["gateway_ip"], "dev", "eth0", "onlink"
        )
        vms.append(vm)
    left, right = vms
    assert reaches(left, right, 22)
    assert reaches(right, left, 22)
    assert not left.guest.connects(right.ip, 23, timeout=1)


def test_the_dhcp_agents_own_port_is_wired_trusted_and_reported_up(cloud, stock, ours):
    ours.start("neutron-dhcp-agent")
    cloud.wait_for_agents(ours, 2)
    network = cloud.network()
    (agent,) = cloud.api.find("agents", "host=ours&binary=neutron-dhcp-agent")
    hosting = cloud.api.request("GET", f"networks/{network['id']}/dhcp-agents")["agents"]
    for other in hosting:
        cloud.api.delete(f"agents/{other['id']}/dhcp-networks", network["id"])
    cloud.api.request("POST", f"agents/{agent['id']}/dhcp-networks", {"network_id": network["id"]})
    cloud.api.update("subnets", network["subnets"][0], {"enable_dhcp": True})
    try:
        vm = cloud.boot(stock, cloud.port(network, stock, [cloud.group()]), dhcp=True)
        assert vm.guest.lease(120).address == vm.ip
        query = f"network_id={network['id']}&device_owner=network:dhcp&binding:host_id=ours"
        cloud.api.wait_for_status(port["id"] for port in cloud.api.find("ports", query))
    finally:
        ours.daemons.stop("neutron-dhcp-agent", kill=True)
        cloud.api.delete("agents", agent["id"])


def test_a_qos_policy_marks_packets_and_its_changes_follow(cloud, stock, ours, pair):
    here, there, network, _ = pair(ours, stock)
    policy = cloud.api.create("qos/policies", {"name": "gold"})
    rules = f"qos/policies/{policy['id']}/dscp_marking_rules"
    rule = cloud.api.create(rules, {"dscp_mark": 26})
    with (
        here.guest.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
        there.guest.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver,
    ):
        receiver.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
        receiver.bind((there.ip, 5000))
        receiver.settimeout(30)

        def mark():
            sender.sendto(b"?", (there.ip, 5000))
            return receiver.recvmsg(1, 64)[1][0][2][0] >> 2

        assert mark() == 0
        cloud.api.update("networks", network["id"], {"qos_policy_id": policy["id"]})
        wait_until(lambda: mark() == 26, "the mark")
        cloud.api.update(rules, rule["id"], {"dscp_mark": 10})
        wait_until(lambda: mark() == 10, "the new mark")


def test_vxlan_works_without_l2population(cloud, pair):
    hosts = {STOCK: cloud.add_host("flooding-stock"), PORTWRIGHT: cloud.add_host("flooding-ours")}
    for agent, host in hosts.items():
        host.settings["agent"] |= {"l2_population": False, "arp_responder": False}
        host.start(agent)
    try:
        for host in hosts.values():
            cloud.wait_for_agents(host)
        there, here, _, _ = pair(*hosts.values())
        assert reaches(here, there, 22)
        assert not there.guest.connects(here.ip, 23, timeout=1)
    finally:
        for host in hosts.values():
            cloud.remove_host(host)
