"""The `[firewall]` settings, each on an agent of its own."""

import pytest

from portwright.functions import FilterSettings
from portwright.testing import frames
from tests.support.host import Host
from tests.support.states import (
    A6,
    R6,
    ROUTER,
    A,
    B,
    C,
    R,
    allow,
    both_families,
    deny,
    group,
    port,
)


def started(sandbox, setting, *objects):
    host = Host(sandbox, config=f"[firewall]\n{setting}")
    host.load(*objects)
    return host


def test_a_permitted_ethertype_passes_both_ways_with_its_mac_checked(sandbox):
    host = started(sandbox, "permitted_ethertypes = [0x4008]", port("a"), port("b"))
    assert host.send("a", frames.ethernet(A, B, 0x4008, b"data")) == {"b"}
    assert host.send("b", frames.ethernet(B, A, 0x4008, b"data")) == {"a"}
    assert not host.passes("a", frames.ethernet(C, B, 0x4008, b"data"))
    assert not host.passes("a", frames.ethernet(A, R, 0x4009, b"data"))
    assert not host.passes(ROUTER, frames.ethernet(R, A, 0x4009, b"data"))
    assert not host.passes("a", frames.vlan(frames.ethernet(A, R, 0x4008, b"data"), 7))


def test_permitted_vlan_tags_pass_but_give_no_way_round_the_rules(sandbox):
    host = started(sandbox, "permitted_ethertypes = [0x8100]", port("a"), port("b"))
    tagged = frames.vlan(frames.udp(A, B, 9), 7)
    assert host.exchange_bytes("a", tagged) == [tagged]
    assert not host.passes("a", frames.vlan(frames.udp(C, B, 9), 7))
    for sender, frame in (("a", frames.udp(A, R, 9)), (ROUTER, frames.udp(R, A, 9))):
        assert not host.passes(sender, frame)
        assert not host.passes(sender, frames.vlan(frame, 0))
        assert not host.passes(sender, frames.vlan(frames.vlan(frame, 0), 0))


def test_vlan_0_does_not_hide_a_packet_from_an_unsecured_ports_denies(sandbox):
    ops = group("ops", deny("egress", "udp", 9), apply_to="all")
    host = started(sandbox, "", ops, port("a", port_security_enabled=False))
    assert host.passes("a", frames.vlan(frames.udp(A, R, 10), 0))
    assert not host.passes("a", frames.vlan(frames.udp(A, R, 9), 0))
    assert not host.passes("a", frames.vlan(frames.vlan(frames.udp(A, R, 9), 0), 0))


def test_unfiltered_multicast_passes_ingress_rules_but_not_egress_rules(sandbox):
    host = started(sandbox, "filter_multicast = false", port("a"), port("b"))
    vrrp = frames.multicast("224.0.0.18")
    assert host.send(ROUTER, frames.ip(R, vrrp, 112, b"vrrp")) == {"a", "b"}
    assert not host.passes("a", frames.ip(A, vrrp, 112, b"vrrp"))
    assert not host.passes(ROUTER, frames.ip(R, A, 112, b"vrrp"))
    answer = host.explain("a", "ingress", "vrrp", R.ip, local=vrrp.ip, trace=True)
    assert (answer["basis"], answer["trace"]["agrees"]) == ("multicast", True)


def test_unfiltered_multicast_is_no_way_round_an_operators_deny(sandbox):
    ops = group("ops", deny("ingress", "udp", 161), tier="hardening", apply_to="all")
    host = started(sandbox, "filter_multicast = false", ops, port("a"))
    flooded = A._replace(mac=frames.BROADCAST.mac)
    for number, verdict in ((161, "deny"), (162, "allow")):
        assert host.passes(ROUTER, frames.udp(R, flooded, number)) == (verdict == "allow")
        asked = {"dst_port": number, "local_mac": flooded.mac, "trace": True}
        answer = host.explain("a", "ingress", "udp", R.ip, **asked)
        assert answer["verdict"] == answer["trace"]["verdict"] == verdict


@pytest.mark.parametrize("strict", [True, False])
def test_strict_tcp_refuses_to_pick_up_a_connection_mid_stream(sandbox, strict):
    rules = group("g", *both_families(allow("egress", "tcp")))
    host = started(sandbox, f"strict_tcp = {str(strict).lower()}", port("a", "g"), rules)
    data = {"flags": "A", "seq": 1, "ack": 1}
    for vm, peer in ((A, R), (A6, R6)):
        assert host.passes("a", frames.tcp(vm, peer, 80, 998, **data)) != strict
        assert host.passes("a", frames.tcp(vm, peer, 80, 999, flags="SEC"))
        assert host.passes("a", frames.tcp(vm, peer, 80, 999))
        assert host.passes(ROUTER, frames.tcp(peer, vm, 999, 80, flags="SA", ack=1))
        assert host.passes("a", frames.tcp(vm, peer, 80, 999, **data))
        assert not host.passes(ROUTER, frames.tcp(peer, vm, 22))


@pytest.mark.parametrize(
    ("ethertype", "cause"), [(0x0800, "always filtered"), (0x10, "not an ethertype")]
)
def test_an_ethertype_that_cannot_be_permitted_is_refused(ethertype, cause):
    with pytest.raises(ValueError, match=cause):
        FilterSettings(permitted_ethertypes=(ethertype,))
