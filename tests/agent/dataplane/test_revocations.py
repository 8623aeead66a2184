"""What a revocation takes along, how it is cut into bundles, and what it costs."""

import sys

import pytest

from portwright.agent.dataplane.deferred_queue import CHUNK
from tests.agent.dataplane.test_planner import SMALL, SSH, pending, settled
from tests.support.states import (
    address_group,
    allow,
    deny,
    distant_port,
    group,
    many_rules,
    port,
    state,
)

FROM_PEERS = allow("ingress", "tcp", 5432, remote_group_id="peers")
PEERS = group("peers"), *(distant_port(f"m{n}", "peers", number=100 + n) for n in range(2))
BLOCKED = deny("ingress", remote_address_group_id="bad")


def revoke(stepper):
    """Steps as under the slowest rate, until the revocation is over. Returns the bundles' sizes."""
    sizes = [stepper.step(flows=0)]
    while stepper.planner.is_revoking:
        sizes.append(stepper.step(flows=0))
    return sizes


def addresses(first, count):
    return [f"11.0.{n >> 8}.{n & 255}" for n in range(first, first + count)]


@pytest.mark.parametrize("queued", [{}, {"remote_group_id": "peers"}], ids=["plain", "same remote"])
@pytest.mark.parametrize(
    "change",
    [
        group("own", FROM_PEERS),
        distant_port("m0", number=100),
        port("a", "big"),
        group("ops", deny("ingress"), tier="block", apply_to="all"),
    ],
    ids=["rule", "member", "group", "deny that outranks"],
)
def test_a_revocation_leaves_queued_the_rules_that_cannot_replace_it(change, queued):
    own = group("own", SSH, FROM_PEERS)
    stepper = settled(*PEERS, own, group("big"), port("a", "own", "big"), a=1)
    stepper.submit(state(group("big", *many_rules(900, **queued))))
    stepper.step()
    stepper.submit(state(change))
    assert 0 < stepper.step() < SMALL
    assert not stepper.planner.is_revoking
    assert pending(stepper, "a") == 900


def test_a_revocation_takes_along_just_the_queued_rules_that_overlap_it():
    old = allow("ingress", "tcp", 10_000, 10_009)
    stepper = settled(group("g", old), port("a", "g"), a=1)
    stepper.submit(state(group("g", *many_rules(900))))
    stepper.step()
    assert pending(stepper, "a") == 890


SWAPS = {
    "other ports": (many_rules(2000), many_rules(2000, first=20_000)),
    "the same ports": (many_rules(2000, remote_ip_prefix="10.0.0.0/8"), many_rules(2000)),
    "one wide rule for many": ([allow("ingress")], many_rules(2000)),
    "many for one wide rule": (many_rules(2000), [allow("ingress")]),
    "another remote": (many_rules(2000), many_rules(2000, remote_group_id="peers")),
    "more denies": ([BLOCKED], [BLOCKED, *many_rules(2000, action="deny")]),
}


@pytest.mark.parametrize("swap", SWAPS)
def test_a_large_change_to_a_live_ports_rules_goes_in_chunks(swap):
    old, new = SWAPS[swap]
    stepper = settled(*PEERS, address_group("bad"), group("g", *old), port("a", "g"), a=1)
    stepper.submit(state(group("g", *new)))
    assert max(revoke(stepper) + stepper.finish()) <= CHUNK + CHUNK // 2
    assert stepper.flows == stepper.fresh_compile()


@pytest.mark.parametrize(
    "change",
    [
        [port("a", "new"), group("new", *many_rules(2000), FROM_PEERS)],
        [group("ops", *many_rules(2000, action="deny"), tier="block", apply_to="all")],
        [address_group("bad", *addresses(2000, 2000))],
    ],
    ids=["group replaced", "large group imposed", "blocklist replaced"],
)
def test_so_does_a_large_change_to_its_groups(change):
    bad, old = address_group("bad", *addresses(0, 2000)), group("g", BLOCKED, *many_rules(2100))
    stepper = settled(*PEERS, bad, old, port("a", "g"), a=1)
    stepper.submit(state(*change))
    assert max(revoke(stepper) + stepper.finish()) <= CHUNK + CHUNK // 2
    assert stepper.flows == stepper.fresh_compile()


def test_a_new_port_and_a_small_revocation_overtake_a_large_one():
    stepper = settled(group("g", *many_rules(3000)), group("own", SSH), port("a", "g", "own"), a=1)
    stepper.submit(state(group("g")))
    stepper.step()
    stepper.submit(state(port("b", "other"), group("other", SSH)))
    stepper.plug(b=2)
    assert stepper.step() < SMALL
    assert stepper.phase("b") == "provider"
    for _ in range(2):
        stepper.step()
    assert stepper.phase("b") == "complete"
    stepper.submit(state(group("own")))
    stepper.step()
    assert sum(map(len, stepper.planner.pending_for([("security_groups", "own")]))) == 0
    assert pending(stepper, "a") > 1000


def calls(stepper, *objects):
    """How many functions a change calls, in Python and in C, until the switch has it."""
    count = 0

    def tick(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    document = state(*objects)
    sys.setprofile(tick)
    try:
        stepper.submit(document)
        stepper.finish()
    finally:
        sys.setprofile(None)
    return count


def crowded(groups=1, members=2, ports=1):
    ids = [f"g{n}" for n in range(groups)]
    return settled(
        group("peers"),
        *(distant_port(f"m{n}", "peers", number=1000 + n) for n in range(members)),
        *(group(id_, FROM_PEERS) for id_ in ids),
        *(port(f"p{n}", *ids, number=n) for n in range(1, ports + 1)),
        **{f"p{n}": n for n in range(1, ports + 1)},
    )


@pytest.mark.parametrize("size", [{"groups": 200}, {"members": 1000}, {"ports": 100}], ids=str)
def test_a_member_costs_the_same_work_however_much_there_is(size):
    def costs(stepper):
        changes = distant_port("new", "peers", number=9000), distant_port("m0", number=1000)
        return [calls(stepper, change) for change in changes]

    for small, large in zip(costs(crowded()), costs(crowded(**size)), strict=True):
        assert large < 1.2 * small


def test_a_port_costs_the_same_work_however_many_there_are():
    def cost(stepper):
        stepper.plug(new=999)
        return calls(stepper, port("new", "g0", number=999))

    assert cost(crowded(ports=100, members=1000)) < 1.3 * cost(crowded(ports=10))


@pytest.mark.parametrize("size", [{"groups": 200}, {"members": 1000}, {"ports": 100}], ids=str)
def test_a_rule_costs_the_same_work_however_much_there_is_beside_its_group(size):
    def costs(stepper):
        rules = many_rules(2, remote_group_id="peers")
        return [calls(stepper, group("g0", FROM_PEERS, *rules[:count])) for count in (1, 2, 1)]

    for small, large in zip(costs(crowded()), costs(crowded(**size)), strict=True):
        assert large < 1.2 * small
