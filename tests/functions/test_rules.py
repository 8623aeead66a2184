"""Every form of rule, remotes, tiers, and rules that cannot be enforced."""

from itertools import count

import pytest

from portwright.policy import MAX_LOOKUPS
from portwright.testing import frames
from tests.support.states import (
    A6,
    R6,
    ROUTER,
    A,
    B,
    C,
    D,
    R,
    address_group,
    allow,
    both_families,
    deny,
    distant_port,
    endpoint,
    group,
    network,
    open_group,
    pairs,
    port,
)

ENDS = {"a": A, "b": B, "c": C, "d": D, ROUTER: R}
SSH = allow("ingress", "tcp", 22)
_source_ports = count(1024)


def reached(host, sender, *numbers, source=None, target=A, build=frames.tcp):
    """Those of these ports to which the sender can open a new connection."""
    source = source or ENDS[sender]
    probes = [(sender, build(source, target, n, next(_source_ports))) for n in numbers]
    return [n for n, found in zip(numbers, host.send_each(probes), strict=True) if found]


def senders(*ids):
    return group("out", *both_families(allow("egress"))), *(port(id_, "out") for id_ in ids)


def warnings(host, id_):
    return "\n".join(host.agent.port(id_)["warnings"])


def test_ports_count_for_numeric_protocols_and_for_sctp(host):
    host.load(port("a", "g"), group("g", allow("ingress", "6", 22), allow("ingress", "sctp", 5000)))
    assert reached(host, ROUTER, 22, 23, 5000) == [22]
    assert reached(host, ROUTER, 22, 5000, 5001, build=frames.sctp) == [5000]


def test_a_range_includes_its_ends_and_no_more(host):
    host.load(port("a", "g"), group("g", *both_families(allow("ingress", "udp", 2, 65534))))
    for source, target in ((R, A), (R6, A6)):
        found = reached(
            host, ROUTER, 1, 2, 4096, 65534, 65535, source=source, target=target, build=frames.udp
        )
        assert found == [2, 4096, 65534]


def test_icmp_type_and_code_zero_are_no_wildcards(host):
    rules = allow("ingress", "icmp", 0), allow("ingress", "icmp", 3, 0), allow("ingress", "icmp", 5)
    host.load(port("a", "g"), group("g", *rules, stateful=False))
    kinds = [(0, 0), (8, 0), (3, 0), (3, 1), (5, 2)]
    passed = [kind for kind in kinds if host.passes(ROUTER, frames.icmp(R, A, *kind))]
    assert passed == [(0, 0), (3, 0), (5, 2)]


def test_nested_ranges_from_one_remote_group_both_hold(host):
    host.load(
        *senders("b", "c", "d"),
        group("wide", allow("ingress", "tcp", remote_group_id="G")),
        group("narrow", allow("ingress", "tcp", 22, remote_group_id="G")),
        group("G"),
        port("a", "wide", "narrow"),
        port("b", "out", "G"),
    )
    assert reached(host, "b", 22, 80) == [22, 80]
    assert reached(host, "c", 22, 80) == []
    assert host.agent.port("d")["phase"] == "complete"


@pytest.mark.parametrize("removed", [0, 1, 2])
def test_equal_rules_with_overlapping_remotes_outlive_each_other(host, removed):
    remotes = {"remote_group_id": "G"}, {"remote_group_id": "H"}, {"remote_address_group_id": "S"}
    rules = [SSH | remote for remote in remotes]
    members = port("b", "out", "G"), port("c", "out", "H"), address_group("S", B.ip, D.ip)
    host.load(*senders("d"), *members, group("G"), group("H"), port("a", "g"), group("g", *rules))
    assert [id_ for id_ in ENDS if id_ != "a" and reached(host, id_, 22)] == ["b", "c", "d"]
    host.change(group("g", *rules[:removed], *rules[removed + 1 :]))
    assert "".join(id_ for id_ in "bcd" if reached(host, id_, 22)) == ("bcd", "bd", "bc")[removed]


def test_a_member_that_leaves_after_an_update_loses_access_and_its_flows(host):
    rule = SSH | {"remote_group_id": "G"}
    host.load(*senders("b"), group("G"), group("g", rule), port("a", "g"))

    def compiled_flows():
        return [flow for flow in host.box.flows() if "hard_timeout" not in flow]

    before = compiled_flows()
    host.change(distant_port("far", "G", number=9), port("b", "out", "G"))
    host.change(port("a", "g", name="renamed"))
    assert reached(host, "b", 22) == reached(host, ROUTER, 22, source=endpoint(9)) == [22]
    host.change(distant_port("far", number=9), port("b", "out"))
    assert reached(host, "b", 22) == reached(host, ROUTER, 22, source=endpoint(9)) == []
    assert compiled_flows() == before


def test_a_members_match_all_pair_does_not_admit_everyone(host):
    member = port("b", "out", "G", **pairs("0.0.0.0/0"))
    rule = SSH | {"remote_group_id": "G"}
    host.load(*senders("c"), member, group("G"), group("g", rule), port("a", "g"))
    routed = B._replace(ip="192.0.2.9")
    assert reached(host, "c", 22) == []
    assert reached(host, ROUTER, 22, source=R._replace(ip=routed.ip)) == []
    assert reached(host, "b", 22, source=routed) == [22]


@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_replies_pass_on_a_connection_with_a_match_all_pair(host, direction):
    member = port("b", "open", **pairs("0.0.0.0/0"))
    rule = allow(direction, "udp", 53, remote_group_id="open")
    host.load(open_group(), member, group("g", rule), port("a", "g"))
    ends = [("b", B._replace(ip="192.0.2.9")), ("a", A)]
    (opener, client), (answerer, server) = ends if direction == "ingress" else ends[::-1]
    assert host.send(opener, frames.udp(client, server, 53, 999)) == {answerer}
    assert host.send(answerer, frames.udp(server, client, 999, 53)) == {opener}
    assert not host.passes(answerer, frames.udp(server, client, 998, 53))


def test_a_rule_that_names_a_deleted_group_matches_nothing(host):
    rules = SSH | {"remote_group_id": "G"}, allow("ingress", "tcp", 80)
    host.load(group("G"), distant_port("far", "G", number=254 + 256), group("H", *rules))
    host.change(port("a", "H"))
    assert reached(host, ROUTER, 22, 80, source=endpoint(510)) == [22, 80]
    host.agent.request(
        "POST", "/v1/delete?salvage=1&wait=1", {"kind": "security_groups", "ids": ["G"]}
    )
    host.settle()
    assert reached(host, ROUTER, 22, 80, source=endpoint(510)) == [80]
    assert "names G, which does not exist" in warnings(host, "a")


def test_the_first_tier_with_a_match_decides_and_within_it_deny_wins(host):
    tiers = {
        "hardening": [allow("ingress", "tcp", 1), deny("ingress", "tcp", 2)],
        "connection": [deny("ingress", "tcp", 1), allow("ingress", "tcp", 2, 3)],
        "block": [deny("ingress", "tcp", 1, 4)],
        "allow": [allow("ingress", "tcp", 1, 6)],
        "default": [deny("ingress", "tcp", 5), allow("ingress", "tcp", 6, 7)],
    }
    groups = [group(tier, *rules, tier=tier) for tier, rules in tiers.items()]
    host.load(*groups, group("z", deny("ingress", "tcp", 6)), port("a", "z", *tiers))
    assert reached(host, ROUTER, *range(1, 9)) == [1, 3, 5, 7]


@pytest.mark.parametrize("scope", ["all", {"networks": ["net"]}, {"projects": ["red"]}], ids=str)
def test_a_tenant_cannot_shed_an_imposed_group(host, scope):
    host.load(
        open_group(),
        group("ops", deny("ingress", "tcp", 23), tier="block", apply_to=scope),
        port("a", "open", project_id="red"),
        port("b", port_security_enabled=False, project_id="red"),
        port("c", device_owner="network:dhcp", project_id="red"),
    )
    assert reached(host, ROUTER, 22, 23) == reached(host, ROUTER, 22, 23, target=B) == [22]
    assert reached(host, ROUTER, 22, 23, target=C) == [22, 23]


def test_an_imposed_group_spares_other_ports_and_makes_no_members(host):
    scope = {"networks": ["other"], "projects": ["red"]}
    host.load(
        network("other"),
        group("ops", deny("ingress", "tcp", 80), allow("egress"), apply_to=scope),
        group("g", SSH | {"remote_group_id": "ops"}, allow("ingress", "tcp", 80)),
        port("a", "g"),
        port("b", project_id="red"),
    )
    assert reached(host, "b", 22, 80) == [80]


@pytest.mark.parametrize(
    ("rule", "protocol", "cause"),
    [
        (allow("ingress", "vrrp", 112), 112, "vrrp has no ports"),
        (allow("ingress", "udplite", 5000), 136, "cannot match ports on udplite"),
        (allow("ingress", "dccp", 5000), 33, "cannot match ports on dccp"),
        (allow("ingress", "gre", remote_ip_prefix="10.0.0.0/33"), 47, "10.0.0.0/33"),
    ],
)
def test_a_rule_that_cannot_be_enforced_fails_closed_alone(host, rule, protocol, cause):
    def to(number):
        """The kernel's conntrack checks the headers of those that it knows."""
        build = {136: frames.udplite, 33: frames.dccp}.get(protocol)
        return build(R, A, number) if build else frames.ip(R, A, protocol, number.to_bytes(2) * 8)

    packet = to(5000)
    ports = port("a", "g"), port("b", "open"), open_group()
    host.load(*ports, group("g", rule | {"id": "odd"}, SSH), salvage=True)
    assert not host.passes(ROUTER, packet)
    assert reached(host, ROUTER, 22) == reached(host, ROUTER, 22, target=B) == [22]
    assert "rule odd of group g" in warnings(host, "a")
    assert cause in warnings(host, "a")
    assert warnings(host, "b") == ""

    host.change(group("g", rule | {"action": "deny"}, allow("ingress")), salvage=True)
    assert not host.passes(ROUTER, to(6000))
    assert reached(host, ROUTER, 22) == [22]

    # Linux's conntrack computes the checksum of UDP-Lite wrongly, and calls the packet invalid.
    stateful = (host.box.datapath, protocol) != ("system", 136)
    host.change(group("g", allow("ingress", protocol), stateful=stateful))
    assert host.passes(ROUTER, packet)
    assert warnings(host, "a") == ""


def test_a_rule_on_an_ipv6_extension_header_fails_closed(host):
    authenticated = frames.ip(R6, A6, 51, bytes([253, 1]) + bytes(10) + b"payload!")
    everything = allow("ingress", ethertype="IPv6")
    host.load(port("a", "g"), group("g", everything))
    assert host.passes(ROUTER, authenticated)
    for rules in ([everything | {"protocol": "ah"}], [everything, deny("ingress", "ah")]):
        host.change(group("g", *(rule | {"ethertype": "IPv6"} for rule in rules)))
        assert not host.passes(ROUTER, authenticated)
        assert "cannot match the IPv6 header ah" in warnings(host, "a")


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([port("a", "open", "missing")], "security group missing does not exist"),
        ([port("a", "open", "s"), group("s", stateful=False)], "mix stateful and stateless"),
        ([port("a", "open", network_id="missing")], "network missing does not exist"),
        ([port("a", "open", **pairs("10.0.0.0/33"))], "10.0.0.0/33"),
        (
            [
                port("a", "open", "g"),
                group("g", deny("ingress", remote_address_group_id="S")),
                address_group("S", "10.0.0.999"),
            ],
            "address group S is invalid",
        ),
        (
            [
                port("a", "open", "g"),
                group("g", *(deny("egress", remote_group_id=f"r{n}") for n in range(1500))),
            ],
            f"the limit is {MAX_LOOKUPS:,}; even its deny rules",
        ),
    ],
    ids=["group", "mixed", "network", "pair", "denied addresses", "lookups"],
)
def test_a_port_whose_policy_cannot_be_enforced_is_closed_alone(host, objects, cause):
    host.load(open_group(), port("a", "open"), port("b", "open"))
    host.change(*objects, salvage=True)
    status = host.agent.port("a")
    assert status["phase"] == "error"
    assert cause in status["error"]
    assert host.send(ROUTER, frames.arp(R, A)) == {"b"}
    assert not host.passes("a", frames.arp(A, R))
    host.change(port("a", "open"))
    assert host.agent.port("a")["error"] is None
    assert reached(host, "b", 22) == [22]
