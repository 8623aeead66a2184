"""ARP requests and neighbour solicitations reach the ports that may hold the address."""

import pytest

from portwright.testing import frames
from tests.functions.test_many_groups import naming
from tests.support.states import A6, B6, R6, ROUTER, A, B, C, R, network, pairs, port

OTHERS = {"b", "c", "d", ROUTER}
FAMILIES = pytest.mark.parametrize(("a", "b", "r"), [(A, B, R), (A6, B6, R6)], ids=["IPv4", "IPv6"])


def request(source, target):
    if source.version == 4:
        return frames.arp(source, target)
    return frames.neighbour_solicitation(source, target.ip)


def load(host, *changed):
    host.load(*(port(id_) for id_ in "abcd"), *changed)


@FAMILIES
def test_a_request_reaches_only_the_port_that_has_the_address(host, a, b, r):
    load(host)
    assert host.exchange_bytes("a", request(a, b)) == [request(a, b)]
    asked = [("a", request(a, b)), ("a", request(a, r)), (ROUTER, request(r, a))]
    assert host.send_each(asked) == [{"b"}, {ROUTER}, {"a"}]


@FAMILIES
def test_a_request_for_an_unknown_address_is_flooded(host, a, b, r):
    load(host, network("other"), port("b", network_id="other"))
    assert host.send("a", request(a, b)) == OTHERS - {"b"}


@FAMILIES
@pytest.mark.parametrize("way", ["pair", "prefix", "no port security", "same fixed IP"])
def test_every_port_that_may_take_the_address_over_hears_the_request_once(host, a, b, r, way):
    fields = {
        "pair": pairs(b.ip),
        "prefix": pairs("10.0.0.0/24", "2001:db8::/64", b.ip),
        "no port security": {"port_security_enabled": False},
        "same fixed IP": {"fixed_ips": [{"ip_address": b.ip}]},
    }[way]
    load(host, port("c", **fields))
    assert host.send("a", request(a, b)) == {"b", "c"}
    assert len(host.exchange_bytes("a", request(a, b))) == 2
    host.change(port("c"))
    assert host.send("a", request(a, b)) == {"b"}


def test_everyone_hears_that_an_address_has_moved(host):
    load(host, port("c", **pairs(B.ip)))
    moved = C._replace(ip=B.ip)
    assert host.send("c", frames.arp(moved, moved)) == {"a", "b", "d", ROUTER}


@pytest.mark.parametrize(("nobody", "b"), [("0.0.0.0", B), ("::", B6)])
def test_everyone_hears_a_probe_for_a_duplicate_address(host, nobody, b):
    load(host)
    assert host.send("a", request(A._replace(ip=nobody), b)) == OTHERS


def test_among_too_many_possible_holders_the_request_is_flooded(host):
    ids = [f"p{n}" for n in range(33)]
    wires = host.box.add_wires(ids)
    load(host, *(port(id_, number=100 + n, **pairs("10.9.0.0/16")) for n, id_ in enumerate(ids)))
    assert host.send("a", frames.arp(A, B)) == OTHERS | set(ids)
    host.change(port("p0", number=100))
    assert host.send("a", frames.arp(A, B)) == {"b", *ids[1:]}
    for wire in wires:
        wire.unplug()


@FAMILIES
def test_holders_with_costly_rules_all_hear_the_request(host, a, b, r):
    ports = (port(id_, "big", **pairs(b.ip)) for id_ in "bcd")
    load(host, *naming(250, stateful=False), *ports)
    assert host.send("a", request(a, b)) == {"b", "c", "d"}
