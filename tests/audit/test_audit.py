"""What the audit says, in examples, and against `decide` on generated policies."""

import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from portwright.audit import lint, object_changes, port_changes, reach
from portwright.audit.spans import contains
from portwright.audit.traffic import Policies, difference, services_at
from portwright.model import Change, read_documents
from portwright.policy import Packet, PolicyIndex, decide, parse_prefix
from portwright.policy.overlap import PER_PROTOCOL
from tests.support.states import (
    address_group,
    allow,
    deny,
    distant_port,
    group,
    many_rules,
    network,
    open_group,
    pairs,
    port,
    state,
)


def policy_index(*objects):
    return PolicyIndex(read_documents([("test", json.dumps(state(*objects)).encode())]).objects)


def effect(before, added):
    """What adding or replacing objects does to port a."""
    changes = port_changes(
        policy_index(*before), policy_index(*before, *added), lambda p: not p.host_id
    )
    return [
        f"{sign}{line}"
        for change in changes
        if change.port == "a"
        for sign, lines in (("", change.notes), ("+", change.gains), ("-", change.losses))
        for line in lines
    ]


def prefix(text):
    return {"remote_ip_prefix": text}


def tcp(low, high=None, **fields):
    return allow("ingress", "tcp", low, high, **fields)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([tcp(20, 29)], [tcp(20, 24), tcp(25, 29)], []),
        ([allow("ingress")], [allow("ingress"), tcp(22)], []),
        (
            [tcp(20, 29)],
            [tcp(25, 30)],
            ["+tcp port 30 from any IPv4 address", "-tcp ports 20-24 from any IPv4 address"],
        ),
        (
            [tcp(22)],
            [tcp(22, **prefix("10.0.0.0/8"))],
            ["-tcp port 22 from any IPv4 address except 10.0.0.0/8"],
        ),
        (
            [tcp(22, **prefix("10.0.0.0/25"))],
            [tcp(22, **prefix("10.0.0.0/24"))],
            ["+tcp port 22 from 10.0.0.128/25"],
        ),
        ([tcp(22)], [allow("ingress")], ["+everything except tcp port 22 from any IPv4 address"]),
        ([tcp(22)], [allow("ingress", "tcp")], ["+tcp (not port 22) from any IPv4 address"]),
        (
            [],
            [allow("ingress", "icmp", 0), allow("ingress", "icmp", 3, 4), allow("ingress", 200)],
            ["+icmp type 0, type 3 code 4, protocol 200 from any IPv4 address"],
        ),
        ([], [tcp(22, **prefix("2001:db8::/32"))], ["+tcp port 22 from 2001:db8::/32"]),
    ],
)
def test_a_port_gains_and_loses_only_what_really_changes(old, new, expected):
    found = effect([group("g", *old), port("a", "g")], [group("g", *new)])
    assert [line.replace("ingress ", "") for line in found] == expected


def test_changes_reach_a_port_through_members_and_apply_to():
    before = [group("g", tcp(22, remote_group_id="peers")), group("peers"), port("a", "g")]
    assert effect(before, [distant_port("b", "peers")]) == [
        "+ingress tcp port 22 from 10.0.0.2 (b), which is security group peers"
    ]
    before.append(distant_port("b", "peers"))
    assert effect(before, [distant_port("b", "peers", **pairs("0.0.0.0/0"))]) == [
        "+ingress tcp port 22 from any address of fa:16:3e:00:00:02"
    ]
    block = {"tier": "block", "apply_to": {"networks": ["net"]}}
    assert effect(before, [group("stop", deny("ingress", "tcp"), **block)]) == [
        "-ingress tcp port 22 from 10.0.0.2 (b), which is security group peers"
    ]
    late = block | {"tier": "default"}
    assert effect(before, [group("stop", deny("ingress", "tcp"), **late)]) == []


def test_changes_to_the_port_itself_are_told():
    before = [group("g", tcp(22)), port("a", "g")]
    assert effect(before, [port("a", "g", port_security_enabled=False)])[:2] == [
        "is not filtered at all",
        "+ingress everything except tcp port 22 from any IPv4 address",
    ]
    assert effect(before, [network(admin_state_up=False)])[0] == "passes nothing any more"
    assert effect(before, [port("a", "g", **pairs("10.9.0.0/16"))]) == [
        "may now send from 10.9.0.0/16 with fa:16:3e:00:00:01"
    ]
    assert "stateless" in effect(before, [group("g", tcp(22), stateful=False)])[0]


def test_an_intricate_change_is_admitted_and_not_guessed():
    wide = [allow("ingress", **prefix(f"10.{n // 100}.{n % 100 * 2}.1")) for n in range(2000)]
    (note,) = effect([group("g"), port("a", "g")], [group("g", *wide, *many_rules(2000))])
    assert "too many to compare" in note


def test_an_object_change_lists_fields_and_rules():
    old = policy_index(group("g", tcp(22), tcp(80)), group("gone")).state
    new = policy_index(group("g", tcp(80), tcp(443, id="tls"), tier="block")).state
    changed, removed = object_changes(old, old.change_to(new, prune=True))
    assert changed.details == [
        "tier: allow -> block",
        "- allow ingress tcp port 22 from anywhere",
        "+ allow ingress tcp port 443 from anywhere (tls)",
    ]
    assert (removed.id, removed.action) == ("gone", "remove")


def test_reach_needs_both_ends_and_one_network():
    made = policy_index(
        open_group(),
        group("db", tcp(5432, remote_group_id="web"), tcp(22)),
        group("web", allow("egress", "tcp", 5000, 6000)),
        network("other"),
        *(port("a", "web"), port("b", "db"), port("c", "open")),
        port("d", "open", network_id="other"),
    )
    assert reach(made, list(made.state.ports.values())).pairs == {
        "a": {"b": ["tcp port 5432"], "c": ["tcp ports 5000-6000"]},
        "b": {},
        "c": {"b": ["tcp port 22"]},
        "d": {},
    }


def findings(*objects):
    return [(finding.kind, finding.group, finding.rule) for finding in lint(policy_index(*objects))]


LAN = prefix("10.0.0.0/8")


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([tcp(22, **LAN), tcp(22, **LAN)], [("redundant", "#2")]),
        ([tcp(22, **prefix("10.1.0.0/16")), tcp(20, 30, **LAN)], [("redundant", "#1")]),
        ([tcp(20, 25, **LAN), tcp(22, 30, **LAN)], []),
        ([tcp(22, remote_group_id="g"), tcp(22)], [("redundant", "#1"), ("world-open", "#2")]),
        ([tcp(22, remote_group_id="g"), tcp(22, **LAN)], []),
        ([tcp(22, provider=True, **LAN), tcp(20, 30, **LAN)], []),
        ([tcp(22, **LAN), deny("ingress", "tcp")], [("shadowed", "#1")]),
        ([tcp(22, **LAN), deny("ingress", "tcp", ethertype="IPv6"), deny("egress")], []),
        ([allow("egress"), tcp(22, remote_address_group_id="all")], [("world-open", "#2")]),
        ([allow("ingress", "dccp", 5)], [("unenforceable", "#1")]),
    ],
)
def test_lint_within_a_group(rules, expected):
    found = findings(group("g", *rules), address_group("all", "0.0.0.0/0"))
    assert [(kind, rule) for kind, _, rule in found] == expected


def test_another_group_shadows_only_if_every_port_has_both():
    own, stop = group("g", tcp(22, **LAN)), deny("ingress", "tcp")
    shadowed = [("shadowed", "g", "#1")]
    assert findings(own, group("h", stop, apply_to="all")) == shadowed
    assert findings(own, group("h", stop, apply_to="all", tier="default")) == []
    assert findings(own, group("h", stop), port("a", "g", "h")) == shadowed
    assert findings(own, group("h", stop), port("a", "g", "h"), port("b", "g")) == []


_MATCHES = [(), ("tcp",), ("tcp", 2), ("tcp", 1, 3), ("tcp", 3, 4), ("icmp", 0), ("icmp", 0, 1)]
_REMOTES = [{}, prefix("10.0.0.0/31"), prefix("10.0.0.0/30"), {"remote_group_id": "g"}]
_RULES = st.builds(
    lambda make, match, remote: make("ingress", *match, **remote),
    *map(st.sampled_from, ([allow, deny], _MATCHES, _REMOTES)),
)
_STATES = st.builds(
    lambda own, imposed, tier, secured, member: policy_index(
        group("g", *own),
        group("h", *imposed, tier=tier, apply_to="all"),
        port("a", "g", port_security_enabled=secured),
        distant_port("b", *member),
    ),
    st.lists(_RULES, max_size=5),
    st.lists(_RULES, max_size=3),
    *map(st.sampled_from, (["block", "allow", "default"], [True, True, False], [[], ["g"]])),
)
_DETAILS = [(6, n, {"dst_port": n}) for n in range(1, 6)] + [(17, 2, {"dst_port": 2})]
_DETAILS += [(1, t * 256 + c, {"icmp_type": t, "icmp_code": c}) for t, c in product((0, 1), (0, 1))]
_PACKETS = [
    (protocol * PER_PROTOCOL + n, Packet("ingress", protocol, parse_prefix(f"10.0.0.{h}"), **more))
    for (protocol, n, more), h in product(_DETAILS, range(5))
]


def policy(made):
    return made.policy(made.state.ports["a"])


def passing(made):
    return [decide(policy(made), packet, made).verdict == "allow" for _, packet in _PACKETS]


@settings(deadline=None, max_examples=200)
@given(_STATES, _STATES)
def test_gains_and_losses_are_exactly_the_verdicts_that_change(old, new):
    gains, losses = difference(*(Policies(d).boxes(policy(d), "ingress", 4) for d in (old, new)))
    for (service, packet), was, now in zip(_PACKETS, passing(old), passing(new), strict=True):
        found = [contains(services_at(t, packet.remote.address), service) for t in (gains, losses)]
        assert found == [now and not was, was and not now]


@settings(deadline=None, max_examples=200)
@given(_STATES)
def test_removing_all_shadowed_and_redundant_rules_changes_no_verdict(made):
    before = passing(made)
    idle = {(f.group, f.index) for f in lint(made) if f.kind in ("shadowed", "redundant")}
    for own in list(made.state.security_groups.values()):
        rules = tuple(rule for i, rule in enumerate(own.rules) if (own.id, i) not in idle)
        made.apply(Change((replace(own, rules=rules),)))
    assert passing(made) == before
