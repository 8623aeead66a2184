"""Port security: sources, implicit traffic, and the ports that are exempt or closed."""

import pytest

from portwright.testing import Endpoint, frames
from portwright.testing.frames import BROADCAST, multicast
from tests.support.states import (
    A6,
    B6,
    R6,
    ROUTER,
    A,
    B,
    C,
    D,
    R,
    network,
    open_group,
    pairs,
    port,
)

VIRTUAL = Endpoint("00:00:5e:00:01:07", "192.0.2.7")
VIRTUAL6 = VIRTUAL._replace(ip="2001:db8:7::7")
NOBODY, NOBODY6 = A._replace(ip="0.0.0.0"), A._replace(ip="::")
SERVERS, ROUTERS = multicast("ff02::1:2"), multicast("ff02::2")
PAIRS = [
    {"ip_address": "198.51.100.0/25"},
    {"ip_address": "2001:db8:1::/64"},
    {"ip_address": VIRTUAL.ip, "mac_address": VIRTUAL.mac},
    {"ip_address": VIRTUAL6.ip, "mac_address": VIRTUAL.mac},
]

IMPLICIT = {
    "ARP": frames.arp(A, R),
    "ARP reply": frames.arp(A, R, reply=True),
    "ARP probe": frames.arp(NOBODY, A),
    "ARP for a pair": frames.arp(VIRTUAL, R),
    "ARP that names the pair's MAC": frames.arp(
        A._replace(ip=VIRTUAL.ip), R, reply=True, inner_mac=VIRTUAL.mac
    ),
    "ARP from the pair's MAC": frames.arp(A._replace(mac=VIRTUAL.mac), R, inner_mac=A.mac),
    "advertisement that names the pair's MAC": frames.neighbour_advertisement(
        A._replace(ip=VIRTUAL6.ip), R6, inner_mac=VIRTUAL.mac
    ),
    "RARP": frames.rarp(A),
    "DHCP discover": frames.dhcp_discover(A),
    "DHCP renewal": frames.udp(A, R, 67, 68),
    "DHCPv6": frames.udp(A.link_local, SERVERS, 547, 546),
    "router solicitation": frames.icmp(A.link_local, ROUTERS, 133),
    "solicitation": frames.neighbour_solicitation(A6, R6.ip),
    "solicitation for a pair's MAC": frames.neighbour_solicitation(VIRTUAL.link_local, R6.ip),
    "duplicate address detection": frames.neighbour_solicitation(NOBODY6, A6.ip),
    "advertisement": frames.neighbour_advertisement(A6, R6),
    "advertisement of a pair": frames.neighbour_advertisement(A6, R6, claimed="2001:db8:1::5"),
    "listener report": frames.icmp(NOBODY6, multicast("ff02::16"), 143),
    "listener report behind hop-by-hop options": frames.ip(
        A.link_local, multicast("ff02::16"), 0, bytes([58, 0, 5, 2, 0, 0, 1, 0, 143]) + bytes(7)
    ),
}
VALID = {
    "fixed IPv4": frames.udp(A, R, 9),
    "fixed IPv6": frames.udp(A6, R6, 9),
    "link-local": frames.udp(A.link_local, R6.link_local, 9),
    "last of a pair's prefix": frames.udp(A._replace(ip="198.51.100.127"), R, 9),
    "pair with its MAC": frames.udp(VIRTUAL, R, 9),
}
FORGED = {
    "another's IPv4": frames.udp(A._replace(ip=B.ip), R, 9),
    "another's IPv6": frames.udp(A._replace(ip=B6.ip), R6, 9),
    "another's MAC": frames.udp(A._replace(mac=B.mac), R, 9),
    "another's link-local": frames.udp(B.link_local._replace(mac=A.mac), R6, 9),
    "beyond a pair's prefix": frames.udp(A._replace(ip="198.51.100.128"), R, 9),
    "pair's address, own MAC": frames.udp(A._replace(ip=VIRTUAL.ip), R, 9),
    "own address, pair's MAC": frames.udp(A._replace(mac=VIRTUAL.mac), R, 9),
    "no address": frames.udp(NOBODY, R, 9),
    "no IPv6 address": frames.echo(NOBODY6, R6),
    "ARP for another": frames.arp(A._replace(ip=B.ip), R),
    "ARP with another's inner MAC": frames.arp(A, R, inner_mac=B.mac),
    "ARP probe with another's inner MAC": frames.arp(NOBODY, R, inner_mac=B.mac),
    "ARP with another's outer MAC": frames.arp(A._replace(mac=B.mac), R, inner_mac=A.mac),
    "ARP for a pair with the wrong MAC": frames.arp(A._replace(ip=VIRTUAL.ip), R),
    "ARP for a pair from another's MAC": frames.arp(
        B._replace(ip=VIRTUAL.ip), R, inner_mac=VIRTUAL.mac
    ),
    "advertisement of a pair with the wrong MAC": frames.neighbour_advertisement(
        A._replace(ip=VIRTUAL6.ip), R6
    ),
    "advertisement of another from a pair": frames.neighbour_advertisement(
        A._replace(ip=VIRTUAL6.ip), R6, claimed=B6.ip, inner_mac=VIRTUAL.mac
    ),
    "RARP for another": frames.rarp(B),
    "DHCP for another": frames.dhcp_discover(B),
    "DHCP from another's address": frames.udp(A._replace(ip=B.ip), BROADCAST, 67, 68),
    "DHCPv6 from another's address": frames.udp(A._replace(ip=B6.ip), SERVERS, 547, 546),
    "DHCP server": frames.dhcp_offer(A, R),
    "DHCPv6 server": frames.udp(A6, R6, 546, 547),
    "router advertisement": frames.router_advertisement(A.link_local),
    "advertisement of another": frames.neighbour_advertisement(A6, R6, claimed=B6.ip),
    "advertisement from another": frames.neighbour_advertisement(
        A._replace(ip=B6.ip), R6, claimed=A6.ip
    ),
    "solicitation from another": frames.neighbour_solicitation(A._replace(ip=B6.ip), R6.ip),
    "tagged": frames.vlan(frames.udp(A, R, 9), 7),
    "tagged with VLAN 0": frames.vlan(frames.udp(A, R, 9), 0),
    "other ethertype": frames.ethernet(A, R, 0x4008, b"data"),
    "802.3": frames.ethernet(A, R, 4, b"data"),
}


def passing(host, sender, named):
    return {name for name, frame in named.items() if host.passes(sender, frame)}


@pytest.mark.parametrize("stateful", [True, False])
def test_no_rule_lets_a_forged_frame_out(host, stateful):
    host.load(open_group(stateful=stateful), port("a", "open", allowed_address_pairs=PAIRS))
    assert passing(host, "a", IMPLICIT | VALID | FORGED) == IMPLICIT.keys() | VALID.keys()


def test_a_port_with_no_groups_sends_only_implicit_traffic(host):
    host.load(port("a", allowed_address_pairs=PAIRS))
    assert passing(host, "a", IMPLICIT | VALID | FORGED) == IMPLICIT.keys()


def test_a_port_with_no_groups_receives_only_implicit_traffic(host):
    host.load(port("a"))
    implicit = {
        "ARP": frames.arp(R, A),
        "DHCP": frames.dhcp_offer(R, A),
        "broadcast DHCP": frames.udp(R, BROADCAST, 68, 67),
        "DHCPv6": frames.udp(R.link_local, A.link_local, 546, 547),
        "router advertisement": frames.router_advertisement(R.link_local),
        "solicitation": frames.neighbour_solicitation(R6, A6.ip),
        "advertisement": frames.neighbour_advertisement(R6, A6),
        "listener query": frames.icmp(R.link_local, multicast("ff02::1"), 130),
    }
    other = {
        "another client's DHCP": frames.dhcp_discover(R),
        "DHCP port from another port": frames.udp(R, A, 68, 69),
        "redirect": frames.icmp(R.link_local, A6, 137),
        "echo": frames.echo(R6, A6),
        "tagged ARP": frames.vlan(frames.arp(R, A), 7),
        "ARP for an unknown MAC": frames.arp(R, D, reply=True),
    }
    assert passing(host, ROUTER, implicit | other) == implicit.keys()


@pytest.mark.parametrize(
    "exemption", [{"port_security_enabled": False}, {"device_owner": "network:dhcp"}], ids=str
)
def test_an_exempt_port_sends_anything_and_others_still_filter_it(host, exemption):
    host.load(port("a", **exemption), port("c"))
    assert passing(host, "a", FORGED) == FORGED.keys()
    assert host.passes(ROUTER, frames.tcp(R, A, 22))
    assert not host.passes("a", frames.tcp(A, C, 22))


def test_a_port_whose_owner_flips_to_trusted_and_back_ends_filtered(host):
    forged = FORGED["another's IPv4"]
    host.load(open_group(), port("a", "open", device_owner="network:dhcp"))
    assert host.passes("a", forged)
    host.wires["a"].unplug()
    for owner in ("compute:nova", "network:dhcp"):
        host.agent.apply({"ports": [port("a", "open", device_owner=owner)[1]]}, wait=False)
    host.wires["a"].plug()
    host.change(port("a", "open", device_owner="compute:nova"))
    assert not host.passes("a", forged)
    assert host.passes("a", VALID["fixed IPv4"])


@pytest.mark.parametrize(
    "down", [port("a", "open", admin_state_up=False), network(admin_state_up=False)], ids=["a", "n"]
)
def test_a_port_that_is_down_passes_nothing(host, down):
    host.load(open_group(), port("a", "open"))
    assert host.passes("a", frames.arp(A, R))
    host.change(down)
    assert (host.agent.port("a")["phase"], host.agent.port("a")["up"]) == ("down", False)
    assert not host.passes("a", frames.arp(A, R))
    assert not host.passes(ROUTER, frames.arp(R, A))


def test_networks_are_isolated_even_with_the_same_addresses(host):
    twins = (port(i, "open", number=n, network_id="other") for i, n in (("c", 1), ("d", 2)))
    host.load(network("other"), open_group(), port("a", "open"), port("b", "open"), *twins)
    assert host.send("a", frames.udp(A, B, 9)) == {"b"}
    assert host.send("c", frames.udp(A, B, 9)) == {"d"}
    assert host.send("c", frames.arp(A, B)) == {"d"}


def test_unbound_devices_neither_send_nor_receive_until_they_are_bound(host):
    nameless = host.box.add_wire(None)
    host.load(open_group(), port("c", "open"))
    for id_ in "ab":
        host.box.vsctl("set", "Port", host.wires[id_].name, "tag=4095")
    for frame in (frames.arp(A, B), frames.udp(A, B, 9), frames.udp(A, R, 9)):
        for sender in (host.wires["a"], nameless):
            assert host.box.delivered(sender, [frame, frames.vlan(frame, 4095)]) == set()
    assert host.send(ROUTER, frames.arp(R, A)) == {"c"}
    assert host.agent.status()["unknown_devices"] == ["a", "b", "d"]
    host.change(port("a", "open"), port("b", "open"))
    assert host.send("a", frames.udp(A, B, 9)) == {"b"}


def test_a_device_whose_iface_id_changes_keeps_nothing_of_the_old_port(host):
    def rename(id_):
        host.box.vsctl("set", "Interface", host.wires["a"].name, f"external_ids:iface-id={id_}")
        host.settle()

    host.load(open_group(), port("a", "open"), port("heir", number=9))
    assert host.passes("a", frames.udp(A, R, 53, 999))
    rename("heir")
    heir = Endpoint("fa:16:3e:00:00:09", "10.0.0.9")
    assert host.agent.port("a")["phase"] == "waiting"
    assert host.passes("a", frames.arp(heir, R))
    assert not host.passes("a", frames.arp(A, R))
    assert not host.passes(ROUTER, frames.udp(R, A._replace(mac=heir.mac), 999, 53))
    rename("a")
    assert host.passes("a", frames.arp(A, R))


def test_a_shared_pair_mac_is_where_it_last_spoke(host):
    shared = pairs(VIRTUAL.ip, mac=VIRTUAL.mac)
    host.load(open_group(), port("a", "open", **shared), port("b", "open", **shared), port("c"))
    assert host.send(ROUTER, frames.udp(R, VIRTUAL, 9)) == {"a", "b"}
    for speaker in "aba":
        assert host.passes(speaker, frames.arp(VIRTUAL, VIRTUAL))
        host.settle()
        assert host.send(ROUTER, frames.udp(R, VIRTUAL, 9)) == {speaker}
    host.change(port("a", "open"))
    assert host.send(ROUTER, frames.udp(R, VIRTUAL, 9)) == {"b"}


def test_a_pair_with_a_multicast_mac_grants_nothing_and_its_port_works(host):
    cluster = Endpoint("03:bf:c0:00:02:07", VIRTUAL.ip)
    host.load(open_group(), port("a", "open", **pairs(cluster.ip, mac=cluster.mac)))
    assert host.send("a", frames.udp(A, R, 9)) == {ROUTER}
    assert host.send(ROUTER, frames.udp(R, A, 9)) == {"a"}
    assert not host.passes("a", frames.udp(cluster, R, 9))


def test_macs_behind_an_unfiltered_port_are_learned_but_never_another_ports(host):
    nested = Endpoint("02:00:00:00:00:77", "10.0.0.77")
    unfiltered = (port(id_, port_security_enabled=False) for id_ in "ab")
    host.load(*unfiltered, open_group(), port("c", "open"))
    assert host.send(ROUTER, frames.udp(R, nested, 9)) == {"a", "b"}
    for claimed in (nested, C):
        assert host.passes("a", frames.arp(claimed, R))
    host.settle()
    assert host.send(ROUTER, frames.udp(R, nested, 9)) == {"a"}
    assert host.send(ROUTER, frames.udp(R, C, 9)) == {"c"}
    host.agent.delete("ports", "a")
    host.settle()
    assert host.send(ROUTER, frames.udp(R, nested, 9)) == {"b"}
