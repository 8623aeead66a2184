"""How much the deferred queue may send, on a clock of the test's own."""

from portwright.agent.dataplane.deferred_queue import CHUNK
from portwright.agent.switch.pace import Pace


def settled(pace, seconds_for):
    for _ in range(20):
        flows = pace.allowance(0)
        pace.took(flows, seconds_for(flows))
    return pace.allowance(0)


def test_chunks_shrink_on_a_slow_switch_and_grow_again():
    pace = Pace(None)

    assert 195 <= settled(pace, lambda flows: flows / 20_000) <= 205
    assert settled(pace, lambda flows: flows / 100_000) >= CHUNK - 1


def test_a_stalled_switch_still_gets_chunks_worth_their_round_trips():
    assert 100 <= settled(Pace(None), lambda _: 10) <= 101


def test_a_small_remainder_says_nothing_of_the_switch():
    pace = Pace(None)

    pace.took(3, 0.005)

    assert pace.allowance(0) == CHUNK


def test_under_a_rate_flows_are_paid_for_before_they_go():
    pace = Pace(1000)

    assert (pace.allowance(0), pace.allowance(0.05)) == (0, 50)
    pace.spend(200, 0.05)
    assert (pace.allowance(0.24), pace.allowance(0.26)) == (0, 50)


def test_chunks_are_small_for_a_moment_after_a_change_has_had_to_wait():
    pace = Pace(None)
    pace.spend(CHUNK, 1)

    pace.interrupted(1)

    assert (pace.allowance(1.05), pace.allowance(1.2)) == (100, CHUNK)


def test_the_change_that_fills_an_empty_queue_does_not_slow_it():
    pace = Pace(None)
    pace.spend(CHUNK, 1)
    pace.rest()

    pace.interrupted(2)

    assert pace.allowance(2) == CHUNK
