"""Each limit refuses an input just past it, in a process with capped memory and CPU time."""

import json
import subprocess
import sys

import pytest

from portwright.model import (
    Change,
    Network,
    Rule,
    SecurityGroup,
    State,
    check_change,
    limits,
    parse_leniently,
)
from tests.model.reading import read, with_port

CAPPED_READER = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from portwright.model import InvalidState, read_documents
try:
    read_documents([("state", sys.stdin.buffer.read())])
except InvalidState as error:
    sys.exit(str(error))
"""
RULE = '{"direction":"egress"}'


def many(item, count):
    return "[" + ",".join([item] * count) + "]"


def one(kind, field, value):
    return f'{{"{kind}": [{{"id": "a", "{field}": {value}}}]}}'


def spread(kind, field, item, total):
    """`total` items over ten objects, and one more."""
    sizes = [total // 10] * 10 + [1]
    objects = (f'{{"id": {n}, "{field}": {many(item, size)}}}' for n, size in enumerate(sizes))
    return f'{{"{kind}": [{",".join(objects)}]}}'


def port(field, value):
    return json.dumps(with_port(**{field: value}))


def nested(depth, key='"x-a"'):
    return f"{{{key}: {'[' * (depth - 1)}{']' * (depth - 1)}}}"


def laughs(template):
    levels = (f"x-{n + 1}: &{n + 1} {template % many(f'*{n}', 9)}" for n in range(30))
    return "x-0: &0 {a: b}\n" + "\n".join(levels)


def aliases(count):
    return (
        f"x-a: &a {many('1', 9999)}\nx-b: &b 1\nx-c: {many('*a', 1000)}\nx-d: {many('*b', count)}"
    )


PAST = {
    "bytes": (limits.MAX_INPUT_BYTES, lambda n: b"{}".ljust(n + 1)),
    "json values": (limits.MAX_VALUES, lambda n: "[" + "[]," * (n // 2) + "0]"),
    "yaml values": (limits.MAX_VALUES, lambda n: "x-a:\n" + "- a\n" * (n // 2)),
    "json nesting": (limits.MAX_NESTING, lambda n: nested(n + 1)),
    "yaml nesting": (limits.MAX_NESTING, lambda n: nested(n + 1, "x-a")),
    "json abyss": (limits.MAX_NESTING, lambda n: nested(10**6)),
    "yaml abyss": (limits.MAX_NESTING, lambda n: "x-a: " + "[" * 10**6),
    "yaml block abyss": (limits.MAX_NESTING, lambda n: "- " * 10**6),
    "aliases": (limits.MAX_ALIAS_VALUES, lambda n: aliases(1)),
    "alias bomb": (limits.MAX_ALIAS_VALUES, lambda n: laughs("%s")),
    "merge bomb": (limits.MAX_ALIAS_VALUES, lambda n: laughs("{<<: %s}")),
    "text bomb": (
        limits.MAX_ALIAS_VALUES,
        lambda n: f"x-a: &a {'a' * 10**6}\nx-b: {many('*a', 999)}",
    ),
    "ports": (limits.MAX_OBJECTS, lambda n: f'{{"ports": {many("{}", n + 1)}}}'),
    "rules": (
        limits.MAX_RULES,
        lambda n: spread("security_groups", "security_group_rules", RULE, n),
    ),
    "addresses": (
        limits.MAX_ADDRESSES,
        lambda n: spread("address_groups", "addresses", '"::1"', n),
    ),
    "rules per group": (
        limits.MAX_RULES_PER_GROUP,
        lambda n: one("security_groups", "security_group_rules", many(RULE, n + 1)),
    ),
    "addresses per group": (
        limits.MAX_ADDRESSES_PER_GROUP,
        lambda n: one("address_groups", "addresses", many('"::1"', n + 1)),
    ),
    "scope": (
        limits.MAX_SCOPE_ENTRIES,
        lambda n: one("security_groups", "apply_to", f'{{"projects": {many("1", n + 1)}}}'),
    ),
    "qos": (
        limits.MAX_RULES_PER_QOS_POLICY,
        lambda n: one("qos_policies", "rules", many("{}", n + 1)),
    ),
}
PORT_FIELDS = {
    "security_groups": (limits.MAX_GROUPS_PER_PORT, lambda n: ["g"] * n),
    "fixed_ips": (limits.MAX_FIXED_IPS_PER_PORT, lambda n: [{"ip_address": "::1"}] * n),
    "allowed_address_pairs": (limits.MAX_PAIRS_PER_PORT, lambda n: [{"ip_address": "::1"}] * n),
    "binding:profile": (limits.MAX_BINDING_VALUES, lambda n: dict.fromkeys(range(n))),
    "id": (limits.MAX_ID_LENGTH, lambda n: "x" * n),
    "name": (limits.MAX_TEXT_LENGTH, lambda n: "x" * n),
}


def refusal(content):
    data = content.encode() if isinstance(content, str) else content
    run = subprocess.run([sys.executable, "-c", CAPPED_READER], input=data, capture_output=True)
    assert run.returncode in (0, 1)
    return run.stderr.decode()


@pytest.mark.parametrize("case", PAST)
def test_an_input_past_a_limit_is_refused(case):
    limit, make = PAST[case]
    message = refusal(make(limit))
    assert message.startswith("state")
    assert f"the limit of {limit:,}" in message


@pytest.mark.parametrize("field", PORT_FIELDS)
def test_a_port_may_reach_a_limit_but_not_pass_it(field):
    limit, make = PORT_FIELDS[field]
    assert len(read(port(field, make(limit)))) == 1
    assert f"the limit of {limit:,}" in refusal(port(field, make(limit + 1)))


def test_nesting_and_aliases_may_reach_their_limits():
    assert read(nested(limits.MAX_NESTING)) == read(nested(limits.MAX_NESTING, "x-a")) == ()
    assert read(aliases(0)) == ()


def test_nesting_built_from_aliases_is_refused_where_it_would_be_stored():
    chain = "".join(f"x-{n + 1}: &{n + 1} [*{n}]\n" for n in range(2000))
    port = "{id: p, network_id: n, mac_address: fa163e000001, binding:profile: {a: *2000}}"
    assert "nested deeper" in refusal(f"x-0: &0 []\n{chain}ports: [{port}]")


def test_half_a_million_rules_are_within_the_limits():
    state = spread("security_groups", "security_group_rules", RULE, 500_000)
    assert refusal(state) == ""


def test_a_leniently_parsed_group_past_a_limit_has_a_fault_and_no_rules():
    rules = [{"direction": "egress"}] * (limits.MAX_RULES_PER_GROUP + 1)
    group = parse_leniently("security_groups", {"id": "g", "security_group_rules": rules})
    assert "the limit of" in group.fault
    assert group.rules == ()


def test_small_changes_cannot_add_up_past_a_limit():
    rules = (Rule("egress"),) * (limits.MAX_RULES // 10)
    state = State(SecurityGroup(str(n), rules=rules) for n in range(10))
    state.apply(Change(tuple(Network(str(n)) for n in range(limits.MAX_OBJECTS))))
    more = (Network("new"), SecurityGroup("new", rules=rules[:1]))
    assert [each.cause.split()[-1] for each in check_change(state, Change(more))] == [
        "networks",
        "rules",
    ]
    assert check_change(state, Change(more, (("networks", "0"), ("security_groups", "0")))) == []
