"""Connections: replies, related errors, revocation, and what passes while rules change."""

import re

import pytest

from portwright.testing import frames
from portwright.testing.frames import BROADCAST, multicast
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
    open_group,
    pairs,
    port,
    state,
)

FAMILIES = pytest.mark.parametrize(("vm", "peer"), [(A, R), (A6, R6)], ids=["IPv4", "IPv6"])


def rules(*listed, **fields):
    return group("g", *both_families(*listed), **fields)


def connect(host, vm, peer, number):
    """A handshake from the router's side. Returns a function that tries data both ways."""
    assert host.passes(ROUTER, frames.tcp(peer, vm, number, 999))
    assert host.passes("a", frames.tcp(vm, peer, 999, number, flags="SA", ack=1))
    data = {"flags": "A", "seq": 1, "ack": 1}
    out, back = frames.tcp(vm, peer, 999, number, **data), frames.tcp(peer, vm, number, 999, **data)
    return lambda: [host.passes("a", out), host.passes(ROUTER, back)]


@FAMILIES
def test_removing_a_rule_ends_its_connections_both_ways_and_no_others(host, vm, peer):
    ssh, kept = allow("ingress", "tcp", 22), (allow("ingress", "tcp", 80), allow("egress"))
    host.load(port("a", "g"), rules(ssh, *kept))
    revoked, other = connect(host, vm, peer, 22), connect(host, vm, peer, 80)
    assert revoked() == other() == [True, True]
    host.change(rules(*kept))
    assert (revoked(), other()) == ([False, False], [True, True])
    host.change(rules(ssh, *kept))
    assert revoked() == [True, True]
    host.change(group("ops", *both_families(deny("ingress", "tcp", 22)), apply_to="all"))
    assert (revoked(), other()) == ([False, False], [True, True])


def test_a_connection_that_another_rule_allows_too_goes_on(host):
    host.load(port("a", "g"), rules(allow("ingress", "tcp", 22), allow("ingress", "tcp", 1, 99)))
    connection = connect(host, A, R, 22)
    host.change(rules(allow("ingress", "tcp", 1, 99)))
    assert connection() == [True, True]


def test_a_senders_connection_does_not_open_the_receiver(host):
    host.load(open_group(), port("a", "open"), port("b"), port("c", "open"))
    for _ in range(2):
        assert not host.passes("a", frames.udp(A, B, 53, 999))
        assert not host.passes("b", frames.udp(B, A, 999, 53))
    assert host.passes("a", frames.udp(A, C, 53, 999))


@FAMILIES
def test_icmp_errors_pass_only_about_a_connection_that_is_still_allowed(host, vm, peer):
    host.load(port("a", "g"), rules(allow("egress", "udp", 53)))
    hop = peer._replace(ip="192.0.2.1" if vm is A else "2001:db8:1::1")
    question, answer = frames.udp(vm, peer, 53, 999), frames.udp(peer, vm, 999, 53)
    too_big = (3, 4) if vm is A else (2, 0)
    errors = [
        (ROUTER, frames.icmp_error(peer, vm, question)),
        (ROUTER, frames.icmp_error(hop, vm, question, *too_big)),
        ("a", frames.icmp_error(vm, peer, answer)),
    ]
    assert not any(host.send_each(errors))
    assert all(host.send_each([("a", question), (ROUTER, answer), *errors]))
    assert not host.passes(ROUTER, frames.icmp_error(peer, vm, frames.udp(vm, peer, 53, 998)))
    host.change(rules())
    # On the kernel datapath, an error about a reply cannot be judged by its connection's rule.
    passed = list(map(bool, host.send_each(errors)))
    assert passed == [False, False, host.box.datapath == "system"]


@FAMILIES
def test_a_server_learns_that_its_reply_was_too_big(host, vm, peer):
    host.load(port("a", "g"), rules(allow("ingress", "udp", 53)))
    hop = peer._replace(ip="192.0.2.1" if vm is A else "2001:db8:1::1")
    question, answer = frames.udp(peer, vm, 53, 999), frames.udp(vm, peer, 999, 53)
    too_big = frames.icmp_error(hop, vm, answer, *((3, 4) if vm is A else (2, 0)))
    probes = [(ROUTER, too_big), (ROUTER, question), ("a", answer), (ROUTER, too_big)]
    assert host.send_each(probes) == [set(), {"a"}, {ROUTER}, {"a"}]


@FAMILIES
def test_what_conntrack_calls_invalid_is_dropped_though_a_rule_matches(host, vm, peer):
    strays = frames.tcp(peer, vm, 22, flags="SA"), frames.echo(peer, vm, reply=True)
    for stateful in (True, False):
        host.load(open_group(stateful=stateful), port("a", "open"))
        assert [host.passes(ROUTER, stray) for stray in strays] == [not stateful] * 2


def test_a_stateless_port_needs_rules_both_ways_and_leaves_conntrack_alone(host):
    dns = allow("egress", "udp", 53)
    host.load(port("a", "g"), rules(dns, stateful=False))
    assert host.passes("a", frames.udp(A, R, 53, 999))
    assert not host.passes(ROUTER, frames.udp(R, A, 999, 53))
    assert host.passes("a", frames.dhcp_discover(A))
    assert host.passes(ROUTER, frames.dhcp_offer(R, A))
    host.change(rules(dns, allow("ingress", "udp", 999), stateful=False))
    assert host.passes(ROUTER, frames.udp(R, A, 999, 53))
    assert host.box.appctl("dpctl/dump-conntrack").strip() == ""


@FAMILIES
def test_sctp_replies_pass_and_an_association_opens_no_other_port(host, vm, peer):
    host.load(port("a", "g"), rules(allow("ingress", "sctp", 5000)))
    reply = frames.sctp(vm, peer, 999, 5000)
    assert not host.passes("a", reply)
    assert host.passes(ROUTER, frames.sctp(peer, vm, 5000, 999))
    assert host.exchange_bytes("a", reply) == [reply]
    assert not host.passes(ROUTER, frames.sctp(peer, vm, 5001, 999))
    assert not host.passes("a", frames.sctp(vm, peer, 999, 5001))
    host.change(rules())
    assert not host.passes("a", reply)


def test_sctp_associations_in_both_directions_between_two_addresses_coexist(host):
    host.load(port("a", "g"), rules(allow("ingress", "sctp", 5000), allow("egress", "sctp", 6000)))
    assert host.passes(ROUTER, frames.sctp(R, A, 5000, 999))
    assert host.passes("a", frames.sctp(A, R, 6000, 998))
    assert host.passes(ROUTER, frames.sctp(R, A, 998, 6000))
    assert host.passes("a", frames.sctp(A, R, 999, 5000))


def test_a_forged_packet_from_outside_does_not_turn_the_next_into_a_reply(host):
    host.load(port("a", "g"), rules(allow("ingress", "udp", 53)))
    assert host.passes(ROUTER, frames.udp(R._replace(ip=A.ip), A._replace(ip=R.ip), 53, 161))
    assert not host.passes(ROUTER, frames.udp(R, A, 161, 53))


def test_a_forged_packet_from_inside_does_not_turn_the_next_into_a_reply(host):
    host.load(port("a", "g", **pairs("0.0.0.0/0")), rules(allow("egress", "udp", 53)))
    assert host.passes("a", frames.udp(A._replace(ip=R.ip), R._replace(ip=A.ip), 53, 25))
    assert not host.passes("a", frames.udp(A, R, 25, 53))


def test_a_port_can_route_a_connection_back_out(host):
    client, server = "192.0.2.1", "198.51.100.1"

    def through(source, target, *numbers):
        ends = R._replace(ip=source), A._replace(ip=target)
        onward = A._replace(ip=source), R._replace(ip=target)
        legs = (ROUTER, frames.udp(*ends, *numbers)), ("a", frames.udp(*onward, *numbers))
        return list(map(bool, host.send_each(legs)))

    inward, outward = allow("ingress", "udp", 53, 54), allow("egress", "udp", 53)
    host.load(port("a", "g", **pairs("0.0.0.0/0")), rules(inward, outward))
    assert through(client, server, 53, 999) == through(server, client, 999, 53) == [True, True]
    assert through(client, server, 54, 999) == [True, False]
    assert through(server, client, 999, 54)[0] is False


def test_a_packet_that_arrives_tracked_gets_the_verdict_of_an_untracked_one(host):
    """Another bridge commits it in zone 0 and passes it on over a patch port."""
    box, wire = host.box, host.box.add_wire(None, plug=False, bridge="before")
    box.add_bridge("before")
    wire.plug()
    for bridge, name, peer in (("before", "out", "in"), (box.bridge, "in", "out")):
        patch = "type=patch", f"options:peer={peer}"
        box.vsctl("add-port", bridge, name, "--", "set", "Interface", name, *patch)
    box.vsctl("set", "Interface", "in", "external_ids:iface-id=patched")
    box.ofctl("add-flow", "before", f"in_port={wire.ofport},ip,actions=ct(commit,table=1)")
    box.ofctl("add-flow", "before", "table=1,actions=output:out")
    host.load(port("patched", "g", number=1), rules(allow("egress", "udp", 53)))
    assert [bool(box.delivered(wire, frames.udp(A, R, n))) for n in (53, 54, 54)] == [1, 0, 0]
    box.vsctl("del-port", "in", "--", "del-br", "before")


def test_multicast_reaches_ports_with_a_rule_and_unfiltered_ones(host):
    host.load(
        open_group(),
        rules(allow("ingress", "vrrp"), allow("ingress", "udp", 9)),
        port("a", "open"),
        port("b", "g"),
        port("c"),
        port("d", port_security_enabled=False),
    )
    for source, target in ((A, multicast("224.0.0.18")), (A6, multicast("ff02::12"))):
        assert host.send("a", frames.ip(source, target, 112, b"vrrp")) == {"b", "d", ROUTER}
    assert host.send("a", frames.udp(A, BROADCAST, 9)) == {"b", "d", ROUTER}
    assert host.send("a", frames.udp(A, C._replace(mac=BROADCAST.mac), 10)) == {"d", ROUTER}


def test_toggling_a_rule_neither_drops_an_allowed_stream_nor_passes_a_denied_one(host):
    steady = allow("ingress", "udp", 53, remote_ip_prefix=R.ip)
    toggled = allow("ingress", "udp", 100, 200, remote_group_id="g")
    host.load(port("a", "g"), group("g", steady))

    def stream(number):
        wires = host.wires[ROUTER], host.wires["a"]
        return host.box.stream(*wires, lambda data: frames.udp(R, A, number, payload=data))

    with stream(53) as allowed, stream(150) as denied:
        for turn in range(200):
            host.agent.apply(state(group("g", steady, *[toggled] * (1 - turn % 2))))
            allowed.wait(1)
    assert (allowed.lost, denied.arrived) == ([], 0)


@pytest.mark.parametrize("stateful", [True, False])
def test_a_port_scan_makes_few_datapath_flows(host, stateful):
    listed = [allow("ingress", "tcp", number) for number in (22, 80, 443)]
    host.load(port("a", "g"), rules(*listed, allow("ingress", "tcp", 900, 999), stateful=stateful))
    host.box.vsctl("set", "Open_vSwitch", ".", "other_config:max-idle=300000")
    scan = [(ROUTER, frames.tcp(R, A, number, 30_000 + number)) for number in range(1, 2001)]
    assert sum(map(bool, host.send_each(scan))) == 103
    answers = (frames.tcp(A, R, 30_000 + n, n, flags="SA", ack=1) for n in range(900, 1000))
    assert sum(map(bool, host.send_each(("a", frame) for frame in answers))) == 100 * stateful
    megaflows = len(re.findall("actions:", host.box.appctl("dpctl/dump-flows")))
    print(f"\n{megaflows} datapath flows")
    assert 0 < megaflows < 100
