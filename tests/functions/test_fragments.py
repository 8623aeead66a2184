"""A datagram in pieces gets the verdict of the whole. It arrives only if every piece does."""

from itertools import count

import pytest

from portwright.testing import frames
from tests.support.host import Host
from tests.support.states import (
    A6,
    B6,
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
    network,
    open_group,
    port,
)

FAMILIES = pytest.mark.parametrize(("vm", "peer"), [(A, R), (A6, R6)], ids=["IPv4", "IPv6"])
KINDS = pytest.mark.parametrize("stateful", [True, False], ids=["stateful", "stateless"])
LARGE = bytes(range(1, 251)) * 16
_identifications = count(1)


def arrives(host, sender, frame, size=1280, order=1):
    pieces = frames.fragments(frame, size, next(_identifications))[::order]
    received = host.exchange_bytes(sender, pieces)
    # The kernel's conntrack joins IPv6 fragments, and cuts them anew under another identification.
    return set(pieces) <= set(received) or (bool(received) and joined(received) == frame[54:])


def joined(received):
    pieces = {frame[56:58]: frame[62:] for frame in received if frame[20] == 44}
    return b"".join(piece for _, piece in sorted(pieces.items()))


def rules(*listed, **fields):
    return group("g", *both_families(*listed), **fields)


@KINDS
@FAMILIES
@pytest.mark.parametrize(("size", "order"), [(1280, 1), (1280, -1), (512, 1)])
def test_a_rule_on_ports_admits_whole_datagrams(host, stateful, vm, peer, size, order):
    listed = allow("ingress", "udp", 5000), allow("egress", "udp", 5000)
    host.load(port("a", "g"), rules(*listed, stateful=stateful))
    for sender, ends in ((ROUTER, (peer, vm)), ("a", (vm, peer))):
        datagrams = [frames.udp(*ends, number, payload=LARGE) for number in (5000, 5001, 5000)]
        assert [arrives(host, sender, d, size, order) for d in datagrams] == [True, False, True]


@KINDS
@FAMILIES
def test_a_deny_on_ports_stops_whole_datagrams(host, stateful, vm, peer):
    host.load(port("a", "g"), rules(allow("ingress"), deny("ingress", "udp", 9), stateful=stateful))
    assert not arrives(host, ROUTER, frames.udp(peer, vm, 9, payload=LARGE))
    assert arrives(host, ROUTER, frames.udp(peer, vm, 10, payload=LARGE))


@KINDS
@FAMILIES
def test_a_large_echo_passes_a_rule_on_its_type(host, stateful, vm, peer):
    echo = allow("ingress", "icmp", 8), allow("ingress", "icmp", 128), deny("ingress", "icmp", 0)
    host.load(port("a", "g"), rules(*echo, stateful=stateful))
    assert arrives(host, ROUTER, frames.echo(peer, vm, payload=LARGE))
    assert arrives(host, "a", frames.echo(vm, peer, reply=True, payload=LARGE)) == stateful


@FAMILIES
def test_a_large_reply_passes_until_its_rule_is_removed(host, vm, peer):
    host.load(port("a", "g"), rules(allow("egress", "udp", 53)))
    reply = frames.udp(peer, vm, 999, 53, payload=LARGE)
    assert not arrives(host, ROUTER, reply)
    assert host.passes("a", frames.udp(vm, peer, 53, 999))
    assert arrives(host, ROUTER, reply)
    host.change(rules())
    assert not arrives(host, ROUTER, reply)


@pytest.mark.parametrize("ends", [(B, A), (B6, A6)], ids=["IPv4", "IPv6"])
def test_fragments_cross_two_stateful_ports(host, ends):
    host.load(open_group(), port("b", "open"), port("a", "g"), rules(allow("ingress", "udp", 5000)))
    datagrams = [frames.udp(*ends, number, payload=LARGE) for number in (5000, 5001, 5000)]
    assert [arrives(host, "b", datagram) for datagram in datagrams] == [True, False, True]


@KINDS
@pytest.mark.parametrize("ends", [(B, A), (B6, A6)], ids=["IPv4", "IPv6"])
def test_a_stateful_senders_first_datagram_meets_rules_that_need_no_conntrack(host, stateful, ends):
    """A stateless receiver uses none, nor does a stateful one for a multicast MAC."""
    listed = rules(allow("ingress", "udp", 5000), stateful=stateful)
    host.load(open_group(), port("b", "open"), port("a", "g"), listed)
    source, target = ends
    target = target._replace(mac="01:00:5e:00:00:01") if stateful else target

    def whole(number):
        datagram = frames.udp(source, target, number, payload=LARGE)
        pieces = frames.fragments(datagram, 1280, next(_identifications))
        received = host.box.exchange(host.wires["b"], pieces).get(host.wires["a"], [])
        return len(received) == len(pieces)

    assert [whole(number) for number in (5000, 5001)] == [True, False]


@FAMILIES
@pytest.mark.parametrize("secured", [True, False])
def test_a_first_fragment_too_short_to_show_its_port_does_not_slip_past_a_deny(
    host, vm, peer, secured
):
    ops = rules(deny("egress", "tcp", 25), tier="block", apply_to="all")
    host.load(ops, open_group(stateful=False), port("a", "open", port_security_enabled=secured))
    assert not arrives(host, "a", frames.tcp(vm, peer, 25, payload=b"data"), size=8)
    assert arrives(host, "a", frames.tcp(vm, peer, 26, payload=b"more data"), size=24)


@pytest.mark.parametrize("options", [8, 16])
def test_extension_headers_cannot_push_a_router_advertisement_out_of_sight(host, options):
    host.load(open_group(stateful=False), port("a", "open"))

    def behind_options(type_):
        padding = bytes([58, options // 8 - 1, 1, options - 4]) + bytes(options - 4)
        return frames.ip(A.link_local, R6, 60, padding + bytes([type_]) + bytes(15), ttl=255)

    assert not arrives(host, "a", behind_options(134), size=8)
    assert not host.passes("a", behind_options(134))
    host.box.settle()  # The kernel's cache takes a cut header for the later fragment that follows.
    assert arrives(host, "a", behind_options(128), size=options + 8)


def test_one_ports_unfinished_datagrams_leave_room_for_another_networks(sandbox):
    """1,500 fragments would fill the userspace datapath's table at its default size."""
    host, elsewhere = Host(sandbox), {"network_id": "other"}
    ports = port("a", "open"), port("b", "open", **elsewhere), port("c", "open", **elsewhere)
    host.load(open_group(), network("other"), *ports)
    datagram = frames.udp(A, R, 9, payload=LARGE)
    for start in range(0, 1500, 100):
        firsts = [frames.fragments(datagram, 1280, n)[0] for n in range(start, start + 100)]
        assert not host.passes("a", firsts)
    assert arrives(host, "b", frames.udp(B, C, 9, payload=LARGE))
