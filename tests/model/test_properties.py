"""The quick and the careful readers agree, and no input makes either of them crash."""

import ipaddress
import json
from contextlib import suppress

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from portwright.model import (
    TYPES,
    InvalidState,
    encode_document,
    parse_document_leniently,
    parse_leniently,
    parse_rule_leniently,
)
from portwright.model.statefile.plain_rules import as_plain, read_plain
from portwright.model.statefile.sections import record_of
from tests.model.reading import PORT, read, with_rule
from tests.model.test_documents import JSON, YAML

seeded = settings(max_examples=300, deadline=None, derandomize=True)


def among(*values):
    return st.sampled_from(values)


IDS = among(None, "a", "a", "b:c", "é", "", "\0", "\ud800", "x" * 256)
NUMBERS = among(None, -1, 0, 1, 8, 22, 255, 256, 65534, 65535, 65536)
PREFIXES = among(
    None, "10.0.0.0/8", "10.0.0.1/8", "10.0.0.1", "0.0.0.0/0", "1.0.0.0/0", "010.0.0.0/8",
    "10.0.0.0/08", "10.0.0.0/33", "::/0", "2001:db8::/32", "2001:DB8::/32", "2001:db8:0::/48",
    "::1/127", "::ffff:1.2.3.4/128", "",
)  # fmt: skip
MATCHES = st.fixed_dictionaries(
    {
        "direction": among("ingress", "egress"),
        "protocol": among(None, "tcp", 6, "17", "icmp", 1, 58, "ipv6-frag", "vrrp", 0, "any", 256),
    },
    optional={
        "ethertype": among("IPv4", "IPv6"),
        "port_range_min": NUMBERS,
        "port_range_max": NUMBERS,
        "remote_ip_prefix": PREFIXES,
    },
)
EXTRAS = st.fixed_dictionaries(
    {},
    optional={
        "remote_group_id": IDS,
        "remote_address_group_id": IDS,
        "remote_ip_prefix": PREFIXES,
        "action": among("allow", "deny"),
        "provider": st.booleans(),
        "id": IDS,
        "security_group_id": among("g", "h"),
        "normalized_cidr": PREFIXES,
    },
)
RULES = MATCHES | st.builds(lambda a, b: a | b, st.just({"direction": "egress"}) | MATCHES, EXTRAS)
JUNK = st.recursive(
    IDS | NUMBERS | PREFIXES | st.booleans() | st.floats() | st.text(max_size=5) | among("all"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(among("ip_address", "type", "networks", "direction"), inner, max_size=3)
    ),
    max_leaves=5,
)


def outcome(content):
    try:
        return read(content)
    except InvalidState as error:
        return {(each.field, each.cause) for each in error.problems}


@settings(seeded, max_examples=1500)
@given(RULES)
def test_the_shortcut_reads_a_rule_as_the_definition_does(rule):
    def state(rule):
        return {"security_groups": [{"id": "g", "security_group_rules": [rule]}]}

    # The shortcut knows only lower-case directions.
    shouted = rule | {"direction": rule["direction"].upper()}
    assert as_plain([shouted]) is None
    assert outcome(state(rule)) == outcome(state(shouted))
    if "\ud800" not in rule.values():
        assert outcome(state(rule)) == outcome(yaml.safe_dump(state(rule)))


def test_the_shortcut_takes_a_canonical_rule():
    (group,) = read(with_rule("protocol: tcp, remote_ip_prefix: 10.0.0.0/8, id: r"))
    encoded = json.loads(encode_document([group]))["security_groups"][0]["security_group_rules"]
    assert read_plain(as_plain(encoded)[0], "g") == group.rules[0]


@seeded
@given(st.ip_addresses(), st.integers(1, 32), st.booleans())
def test_prefixes_mean_what_the_standard_library_says(address, length, exploded):
    text = f"{address.exploded if exploded else address}/{length * (address.max_prefixlen // 32)}"
    rule = parse_rule_leniently({"direction": "egress", "remote_ip_prefix": text})
    assert ipaddress.ip_network(rule.remote_ip_prefix) == ipaddress.ip_network(text, strict=False)
    assert rule.ethertype == f"IPv{address.version}"


@st.composite
def objects(draw):
    kind = draw(among(*TYPES))
    keys = st.sampled_from(sorted(set(record_of(kind).fields) - {"id"}))
    raw = (PORT if kind == "ports" else {"id": "g"}) | draw(st.dictionaries(keys, JUNK, max_size=2))
    if kind == "security_groups" and draw(st.booleans()):
        raw["security_group_rules"] = [draw(RULES)]
    return kind, raw


@settings(seeded, max_examples=1000)
@given(objects())
def test_what_is_accepted_round_trips_and_what_is_refused_is_parsed_with_a_fault(drawn):
    kind, raw = drawn
    lenient, strict = parse_leniently(kind, raw), outcome({kind: [raw]})
    encoded = encode_document([lenient])
    if isinstance(strict, tuple):
        assert strict == (lenient,) == read(encoded)
    elif not any(cause.startswith("unknown key") for _, cause in strict):
        assert b'"fault":' in encoded


@settings(seeded, max_examples=1000)
@given(
    among(YAML.encode(), JSON.encode(), b"x-a: &a {id: n}\nnetworks: [{<<: *a}, *a]\n"),
    st.lists(
        st.tuples(
            st.integers(0, 200),
            st.integers(0, 4),
            st.binary(max_size=2) | among(*b'[ ] { } : , " - ? ! &a *a << \\ud800 --- |'.split()),
        ),
        max_size=4,
    ),
)
def test_damaged_text_raises_nothing_but_invalid_state(data, edits):
    for position, length, replacement in edits:
        data = data[:position] + replacement + data[position + length :]
    with suppress(InvalidState):
        parse_document_leniently(data)
    try:
        objects = read(data)
    except InvalidState as error:
        assert error.problems
        assert all(str(each).isprintable() for each in error.problems)
    else:
        assert set(map(repr, read(encode_document(objects)))) == set(map(repr, objects))
