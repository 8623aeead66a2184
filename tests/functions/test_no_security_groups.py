"""`[firewall] security_groups = false`: only link-layer checks and the operator's groups hold."""

import pytest

from portwright.testing import Sandbox, frames
from tests.functions.test_anti_spoofing import FORGED, IMPLICIT, PAIRS, VALID, passing
from tests.support.host import Host
from tests.support.states import ROUTER, A, B, R, deny, group, port

STILL_DROPPED = {
    "another's MAC",
    "ARP for another",
    "ARP with another's inner MAC",
    "ARP probe with another's inner MAC",
    "ARP with another's outer MAC",
    "ARP for a pair with the wrong MAC",
    "ARP for a pair from another's MAC",
    "RARP for another",
    "DHCP for another",
    "advertisement of another",
    "advertisement of another from a pair",
    "tagged",
    "tagged with VLAN 0",
}


@pytest.fixture(scope="module")
def host():
    with Sandbox() as box:
        yield Host(box, config="[firewall]\nsecurity_groups = false")


def test_only_the_mac_arp_and_advertisements_are_checked(host):
    host.load(port("a", allowed_address_pairs=PAIRS), port("b", port_security_enabled=False))
    everything = IMPLICIT | VALID | FORGED
    assert everything.keys() - passing(host, "a", everything) == STILL_DROPPED
    assert host.passes("b", frames.arp(A, R))


def test_a_ports_own_groups_neither_filter_it_nor_close_it(host):
    host.load(group("g", deny("ingress")), port("a", "g", "missing"), salvage=True)
    assert host.passes(ROUTER, frames.tcp(R, A, 22))
    assert host.box.appctl("dpctl/dump-conntrack").strip() == ""


def test_the_operators_denies_still_hold(host):
    host.load(group("ops", deny("egress", "tcp", 25), apply_to="all"), port("a"))
    assert [host.passes("a", frames.tcp(A, R, number)) for number in (25, 26)] == [False, True]


def test_explain_says_that_groups_are_off_and_still_finds_a_forged_mac(host):
    host.load(port("a"))
    forged_ip = host.explain("a", "egress", "udp", R.ip, local=B.ip, trace=True)
    assert (forged_ip["reason"], forged_ip["trace"]["verdict"]) == (
        "this host enforces no security groups",
        "allow",
    )
    forged_mac = host.explain("a", "egress", "udp", R.ip, local_mac=B.mac, trace=True)
    assert (forged_mac["basis"], forged_mac["trace"]["verdict"]) == ("anti-spoofing", "deny")
