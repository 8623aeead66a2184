"""What goes into which bundle. Order and size stand in for time."""

import pytest

from portwright.agent.dataplane.deferred_queue import CHUNK
from portwright.agent.switch.pace import Pace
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
from tests.support.stepper import Stepper

SMALL = 100
DNS, SSH = allow("egress", "udp", 53), allow("ingress", "tcp", 22)


def settled(*objects, **ofports):
    stepper = Stepper()
    stepper.submit(state(*objects))
    stepper.plug(**ofports)
    stepper.finish()
    return stepper


def pending(stepper, port_id):
    return sum(map(len, stepper.planner.pending_for([("ports", port_id)])))


def test_a_new_port_opens_in_one_small_bundle_and_its_rules_follow_in_chunks():
    stepper = settled()
    stepper.submit(state(port("a", "big"), group("big", DNS, *many_rules(3000))))
    stepper.plug(a=1)
    stepper.step()
    stepper.submit(state(port("b", "big")))
    stepper.plug(b=2)
    assert stepper.step() < SMALL
    assert stepper.phase("a") == stepper.phase("b") == "provider"
    chunks = stepper.finish()
    assert len(chunks) >= 6
    assert max(chunks) < CHUNK + SMALL
    assert stepper.phase("a") == stepper.phase("b") == "complete"


def test_projects_take_turns():
    stepper = Stepper()
    crowd = [group(f"g{n}", *many_rules(600), project_id="crowd") for n in range(10)]
    stepper.submit(state(*crowd, port("a", *(f"g{n}" for n in range(10)))))
    stepper.submit(state(group("own", *many_rules(1000), project_id="lone"), port("b", "own")))
    stepper.plug(a=1, b=2)
    for _ in range(5):
        stepper.step()
    assert stepper.phase("b") == "complete"
    assert pending(stepper, "a") == pytest.approx(5000, abs=20)


def test_what_a_plugged_port_awaits_goes_before_what_is_loaded_ahead():
    stepper = Stepper()
    groups = group("ahead", *many_rules(600)), group("awaited", *many_rules(1000))
    stepper.submit(state(*groups, port("a", "ahead"), port("b", "awaited")))
    stepper.plug(b=2)
    for _ in range(3):
        stepper.step()
    assert stepper.phase("b") == "complete"
    assert pending(stepper, "a") >= 600


def test_a_port_binds_at_once_while_a_deleted_ports_flows_are_being_removed():
    members = [distant_port(f"m{n}", "peers", number=1000 + n) for n in range(2000)]
    rest = *members, group("peers"), group("small", SSH)
    web = group("web", *many_rules(20, remote_group_id="peers"))
    stepper = settled(*rest, web, port("a", "web"), a=1)
    stepper.submit(state(*rest, web), prune=True)
    assert stepper.step() < SMALL
    assert stepper.step() <= CHUNK
    stepper.submit(state(port("b", "small")))
    stepper.plug(b=2)
    assert stepper.step() < SMALL
    assert stepper.phase("b") == "provider"
    stepper.step()
    assert stepper.phase("b") == "complete"
    assert len(stepper.finish()) > 5
    assert stepper.flows == stepper.fresh_compile()


def test_more_allows_for_a_live_port_wait_in_the_queue_but_provider_rules_do_not():
    stepper = settled(port("a", "g"), group("g", SSH, allow("egress", "tcp", 80)), a=1)
    stepper.submit(state(group("g", SSH, allow("egress", "tcp", 80), *many_rules(2000), DNS)))
    assert stepper.step() < SMALL
    assert pending(stepper, "a") == 2000
    assert stepper.phase("a") == "complete"


@pytest.mark.parametrize(
    "change",
    [
        group("g", deny("ingress", remote_address_group_id="bad")),
        group("g", SSH, deny("ingress", remote_address_group_id="bad"), deny("egress")),
        address_group("bad", "192.0.2.1", "192.0.2.2"),
        port("a"),
        group("imposed", deny("ingress", "tcp", 22), apply_to="all"),
    ],
    ids=["rule removed", "deny added", "denied member added", "group left", "group imposed"],
)
def test_tightening_is_one_small_bundle_ahead_of_another_ports_queue(change):
    rules = SSH, deny("ingress", remote_address_group_id="bad")
    stepper = settled(port("a", "g"), group("g", *rules), address_group("bad", "192.0.2.1"), a=1)
    stepper.submit(state(port("b", "big"), group("big", *many_rules(3000))))
    stepper.step()
    stepper.submit(state(change))
    assert 0 < stepper.step() < SMALL
    assert pending(stepper, "a") == 0
    assert pending(stepper, "b") >= 3000


def test_a_rule_that_moves_to_another_of_the_ports_groups_moves_in_one_bundle():
    stepper = settled(port("a", "old", "new"), group("old", SSH), group("new"), a=1)
    stepper.submit(state(group("old"), group("new", SSH)))
    stepper.step()
    assert pending(stepper, "a") == 0


def test_a_deny_that_is_already_loaded_takes_effect_only_with_the_allow_that_outranks_it():
    groups = (
        group("own", SSH),
        group("block", deny("ingress"), tier="block"),
        group("exception", SSH, tier="hardening"),
    )
    stepper = settled(*groups, port("a", "own"), port("b", "block"), a=1, b=2)
    stepper.submit(state(port("a", "own", "block", "exception")))
    stepper.step()
    assert pending(stepper, "a") == 0


def test_equal_rules_leave_nothing_behind_when_their_group_is_dropped_and_taken_again():
    stepper = settled(port("a", "g"), group("g", SSH, SSH), a=1)
    stepper.submit(state(port("a")))
    stepper.step()
    stepper.submit(state(port("a", "g")))
    stepper.step()
    stepper.submit(state(group("g")))
    stepper.finish()
    assert stepper.flows == stepper.fresh_compile()


@pytest.mark.parametrize("away", ["unplugged", "down", "error"])
def test_a_port_that_has_been_complete_comes_back_complete(away):
    stepper = settled(port("a", "g"), group("g", SSH), a=1)
    if away == "unplugged":
        stepper.plug(a=None)
    else:
        gone = port("a", "g", admin_state_up=False) if away == "down" else port("a", "missing")
        stepper.submit(state(gone))
    stepper.finish()
    assert stepper.phase("a") == away.replace("unplugged", "waiting")
    stepper.submit(state(port("a", "g"), group("g", *many_rules(2000))))
    stepper.plug(a=2)
    while stepper.phase("a") != "complete":
        assert stepper.step() <= CHUNK
        assert stepper.phase("a") != "provider"
    assert (stepper.phase("a"), pending(stepper, "a")) == ("complete", 0)


def test_a_port_that_was_deleted_is_new_again():
    stepper = settled(port("a", "g"), group("g", *many_rules(1000)), a=1)
    stepper.submit(state(), prune=True)
    stepper.finish()
    stepper.submit(state(port("a", "g"), group("g", *many_rules(1000))))
    stepper.step()
    assert stepper.phase("a") == "provider"


@pytest.mark.parametrize("rate", [0.5, 7, 1000, 50_000])
def test_the_pace_holds_the_queue_to_its_rate(rate):
    pace, now, sent = Pace(rate), 0.0, 0
    while now < 100:
        now += pace.delay(now) + 1e-6
        flows = pace.allowance(now)
        pace.spend(flows, now)
        sent += flows
        assert sent <= rate * now
    assert sent >= 0.98 * rate * now


def test_idle_time_earns_the_queue_nothing():
    pace = Pace(100)
    pace.delay(0)
    pace.rest()
    assert pace.allowance(1000) == 0
    assert pace.allowance(1001) == 5
