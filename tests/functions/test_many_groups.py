"""Ports with hundreds of groups and remotes, up to the limit on table lookups and past it."""

import json

import pytest

from portwright.policy import MAX_LOOKUPS
from portwright.testing import AgentError, frames
from tests.support.states import (
    ROUTER,
    A,
    B,
    R,
    address_group,
    allow,
    deny,
    distant_port,
    endpoint,
    group,
    port,
    state,
)

BOTH = ("ingress", "egress")
VRRP = frames.multicast("224.0.0.18")
KINDS = pytest.mark.parametrize("stateful", [True, False], ids=["stateful", "stateless"])


def naming(count, id_="big", directions=BOTH, **fields):
    """One group whose Nth remote admits UDP port 1000 + N. Every remote holds every address."""
    remotes = [f"s{n:04}" for n in range(count)]
    rules = (
        allow(direction, "udp", 1000 + n, remote_address_group_id=remote)
        for n, remote in enumerate(remotes)
        for direction in directions
    )
    return group(id_, *rules, **fields), *(address_group(s, "0.0.0.0/0") for s in remotes)


@KINDS
def test_a_port_has_300_groups_that_each_name_three_remote_groups(host, stateful):
    ids = [f"g{n:03}" for n in range(300)]
    groups = [
        group(
            id_,
            *(allow(d, "tcp", 1000 + n) for d in BOTH),
            *(
                allow(d, "udp", 1000 + n, remote_group_id=remote)
                for d in BOTH
                for remote in (ids[n - 1], ids[n - 2], "far")
            ),
            stateful=stateful,
        )
        for n, id_ in enumerate(ids)
    ]
    far = group("far"), distant_port("member", "far", number=9)
    host.load(*groups, *far, port("a", *ids), port("b", *ids))
    assert host.agent.port("a")["warnings"] == []
    member = R._replace(ip=endpoint(9).ip)
    probes = [("a", frames.udp(A, B, 1299)), ("a", frames.udp(A, B, 1300))]
    probes += [(ROUTER, frames.udp(source, A, 1299)) for source in (member, R)]
    assert host.send_each(probes) == [{"b"}, set(), {"a"}, set()]


@KINDS
def test_ports_at_the_limit_reach_each_other_by_unicast_and_by_flood(host, stateful):
    count = (MAX_LOOKUPS - 15) // 2
    last = 1000 + count - 1
    host.load(*naming(count, stateful=stateful), *(port(id_, "big") for id_ in "abcd"))
    assert host.agent.port("a")["warnings"] == []
    sent = [frames.udp(A, target, number) for target in (B, VRRP) for number in (last, last + 1)]
    found = host.send_each(("a", frame) for frame in sent)
    assert found == [{"b"}, set(), {"b", "c", "d", ROUTER}, set()]
    for direction in BOTH:
        answer = host.explain("a", direction, "udp", B.ip, dst_port=last, trace=True)
        assert answer["verdict"] == answer["trace"]["verdict"] == "allow"


def test_an_operators_egress_groups_do_not_count_against_ingress(host):
    imposed = (group(f"ops{n}", deny("egress", "tcp", 25), apply_to="all") for n in range(50))
    count = (MAX_LOOKUPS - 15) // 2
    host.load(*naming(count, directions=["ingress"]), *imposed, port("a", "big"))
    assert host.agent.port("a")["warnings"] == []
    assert host.passes(ROUTER, frames.udp(R, A, 1000 + count - 1))


@pytest.mark.parametrize(
    "change",
    [
        [*naming(1500), port("b")],
        [*naming(600, "more"), port("a", "big", "more")],
        naming(600, "ops", apply_to="all"),
    ],
    ids=["group grows", "port gains a group", "group is imposed"],
)
@pytest.mark.parametrize("query", ["", "?dry_run=1"])
def test_a_change_past_the_limit_is_refused_whole(host, change, query):
    host.load(*naming(1000), port("a", "big"))
    with pytest.raises(AgentError, match=r"port 'a'.*the limit is 3,000"):
        host.agent.request("POST", f"/v1/apply{query}", state(*change))
    assert [p["id"] for p in host.agent.status()["ports"]] == ["a", ROUTER]
    assert host.passes(ROUTER, frames.udp(R, A, 1999))


def test_check_and_plan_refuse_it_too(host, tmp_path):
    host.load()
    path = tmp_path / "state.json"
    path.write_text(json.dumps(state(*naming(1500), port("a", "big"))))
    for command in ("check", "plan"):
        result = host.agent.cli(command, path)
        assert (result.returncode, "the limit is 3,000" in result.stderr) == (2, True)
        assert "state.json:1" in result.stderr


def test_from_neutron_a_port_keeps_its_denies_and_the_allows_that_fit(host):
    ops = group("ops", deny("ingress", "udp", 1001), tier="block", apply_to="all")
    small = group("small", allow("ingress", "tcp", 22))
    host.load(*naming(2000), ops, small, port("a", "big", "small"), salvage=True)
    status = host.agent.port("a")
    assert status["phase"] == "complete"
    assert [line.endswith("left out: big") for line in status["warnings"]] == [True, True]
    numbers = 1000, 1001, 2399, 2400
    assert [host.passes(ROUTER, frames.udp(R, A, n)) for n in numbers] == [1, 0, 1, 0]
    assert host.passes(ROUTER, frames.tcp(R, A, 22))
    answer = host.explain("a", "ingress", "udp", R.ip, dst_port=2400, trace=True)
    assert (answer["verdict"], answer["trace"]["agrees"]) == ("deny", True)
    host.change(*naming(1900))  # Still too many, but fewer.
    host.change(*naming(1450))
    assert host.agent.port("a")["warnings"] == []
    assert host.passes(ROUTER, frames.udp(R, A, 2400))
