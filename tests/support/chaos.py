"""What every chaos run does: seeded events, under streams that must pass and streams that must not.

A seed fixes the events, though not their timing.
"""

import argparse
import math
import random
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager

from portwright.testing import wait_until
from tests.support import faults

# Frames that may be queued at the switch when it dies.
_IN_FLIGHT = 25
_LOG_TAIL = 5000


class ChaosRun:
    """A subclass has `agent`, and says what happens and what is sent in these methods.

    `weights()` has each event with its share of the run. `allowed_streams()` and `denied_streams()`
    have the sender, receiver, builder and rate of each stream, by name. `check()` runs after every
    `check_every` events, and must wait until the host has caught up. `pace` multiplies the
    rates of all streams.
    """

    check_every, pace = 20, 1

    def __init__(self, box, seed):
        self.box, self.chance = box, random.Random(seed)
        self.history, self.counts, self.excused = [], Counter(), defaultdict(list)

    def run(self, events, say=lambda _: None):
        """Each kind of event happens at least once, if there are enough. Returns a summary."""
        weights = self.weights()
        script = [*weights, *self.chance.choices([*weights], [*weights.values()], k=events)]
        del script[events:]
        self.chance.shuffle(script)
        try:
            with self._streams():
                for number, event in enumerate(script, 1):
                    self.counts[event.__name__] += 1
                    self._note(event.__name__)
                    event()
                    if number % self.check_every == 0 or number == events:
                        self._note("check")
                        self._assert_none_passed()
                        self.check()
                        say(f"{number} events")
            return self._judge()
        except Exception as error:
            error.add_note(f"The last events: {[what for what, _ in self.history[-25:]]}")
            error.add_note(f"The agent's log:\n{self.agent.log[-_LOG_TAIL:]}")
            switch_log = (self.box.rundir / "ovs-vswitchd.log").read_text()
            error.add_note(f"The switch's log:\n{switch_log[-_LOG_TAIL:]}")
            raise

    @contextmanager
    def outage(self):
        """Allowed frames may be lost from here until the switch is right again."""
        in_flight = math.ceil(_IN_FLIGHT * self.pace)
        starts = {name: stream.sent - in_flight for name, stream in self.allowed.items()}
        yield
        faults.wait_until_equal(self.agent)
        self.box.settle()
        goals = {stream: stream.arrived + 3 for stream in self.allowed.values()}
        wait_until(lambda: all(s.arrived >= n for s, n in goals.items()), "the streams to resume")
        for name, stream in self.allowed.items():
            self.excused[name].append(range(starts[name], stream.sent + 1))

    def _note(self, what):
        """Remembers how far each stream was, so that a lost frame can be put down to an event."""
        self.history.append((what, {name: stream.sent for name, stream in self.allowed.items()}))

    @contextmanager
    def _streams(self):
        with ExitStack() as stack:

            def start(plans):
                return {
                    name: stack.enter_context(self.box.stream(*way, rate * self.pace, 10_000_000))
                    for name, (*way, rate) in plans.items()
                }

            self.allowed, self.denied = start(self.allowed_streams()), start(self.denied_streams())
            yield

    def _assert_none_passed(self):
        passed = {name: stream.arrived for name, stream in self.denied.items()}
        assert not any(passed.values()), passed

    def _judge(self):
        self._assert_none_passed()
        summary = {"events": dict(self.counts), "allowed frames": 0, "of them in outages": 0}
        for name, stream in self.allowed.items():
            excused = {number for outage in self.excused[name] for number in outage}
            if lost := sorted(set(stream.lost) - excused):
                before = [(what, at[name]) for what, at in self.history if at[name] <= lost[0]]
                raise AssertionError(f"{name}: lost {lost} after {before[-3:]}")
            summary["allowed frames"] += stream.sent
            summary["of them in outages"] += len(excused)
        summary["denied frames"] = sum(stream.sent for stream in self.denied.values())
        assert "Traceback" not in self.agent.log
        return summary


def main(surroundings, chaos, events):
    """Runs `chaos` in a new sandbox or cloud, as the command line says."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=events)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with surroundings() as place:
        run = chaos(place, options.seed)
        summary = run.run(options.events, lambda text: print(text, flush=True))
    for name, value in summary.items():
        print(f"{name}: {value}")
    print("No denied frame passed, and no allowed one was lost outside an outage.")
