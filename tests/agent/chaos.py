"""Seeded events against a real agent and switch, under streams that must pass and must not.

    python -m tests.agent.chaos [--events 1000] [--seed 1]

A seed fixes the events, though not their timing. Foreign edits only take flows away or add drops:
an edit that opens the bridge passes traffic until it is repaired, whatever the agent does.
"""

import argparse
import random
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPException

from portwright.testing import Sandbox, frames, wait_until
from tests.agent.chaos_features import CARRIED, Features
from tests.support import faults
from tests.support.host import Host
from tests.support.states import (
    A,
    B,
    address_group,
    allow,
    deny,
    distant_port,
    endpoint,
    group,
    many_rules,
    port,
    router,
    state,
)

VISITORS = {f"v{number}": number for number in range(10, 18)}
_RATE, _FEATURE_RATE = 100, 30
_CHECK_EVERY = 20
# Frames that may be queued at the switch when it dies.
_IN_FLIGHT = 25


class Chaos:
    """`a`, `b` and `c` stay as in `faults.serving`. The visitors and all rules and members move."""

    def __init__(self, box, seed):
        self.box, self.chance = box, random.Random(seed)
        self.features = Features(box, self.chance)
        ports = "a", "b", "c", "router", "collector", *VISITORS
        self.host = Host(box, "--deferred-rate", 20_000, config=self.features.config, ports=ports)
        self.agent, self.wires = self.host.agent, self.host.wires
        self.plugged, self.objects, self.history = set(VISITORS), {}, []
        self.counts, self.excused = Counter(), defaultdict(list)
        self.remember(router(), *faults.serving(), *self.changing_objects())
        self.remember(*map(self.visitor, VISITORS))
        self.host.load_state(self.state)
        faults.assert_serves(self.host)
        self.agent.apply(self.remember(*self.features.objects()))
        self.agent.wait_for("sub", "complete")
        self.host.settle()
        functions = self.agent.request("GET", "/v1/pipeline")["functions"]
        self.tables = [table for function in functions for table in function["tables"]]

    # The state

    @property
    def state(self):
        return state(CARRIED, *self.objects.values())

    def remember(self, *objects):
        self.objects |= {(kind, value["id"]): (kind, value) for kind, value in objects}
        return state(CARRIED, *objects)

    def rules(self):
        """Each holds an allow that only a deny keeps from admitting the stream to UDP 23."""
        chance = self.chance
        remotes = [{}, {"remote_group_id": "clients"}, {"remote_address_group_id": "offices"}]
        size, first = chance.choice((0, 3, 30, 700)), chance.choice((10_000, 10_000, 10_020))
        trap = allow("ingress", "udp", 1, chance.randrange(23, 4000)), deny("ingress", "udp", 23)
        return [*many_rules(size, first, **chance.choice(remotes)), *trap]

    def changing_objects(self):
        addresses = {f"198.51.100.{self.chance.randrange(256)}" for _ in range(20)}
        return [
            address_group("offices", *sorted(addresses)),
            *(value for value in faults.serving(*self.rules()) if value[1]["id"] == "servers"),
            *(group(id_, *self.rules(), project_id=id_) for id_ in ("x", "y")),
        ]

    def visitor(self, id_):
        groups = self.chance.sample(("clients", "servers", "x", "y"), self.chance.randrange(4))
        more = self.chance.choice([{}, {}, {"qos_policy_id": "gold"}, {"admin_state_up": False}])
        return port(id_, *groups, number=VISITORS[id_], **more)

    def apply(self, *objects):
        self.agent.apply(self.remember(*objects), wait=self.chance.random() < 0.3)

    def toggle(self, value):
        if self.objects.pop(("ports", value[1]["id"]), None):
            self.agent.delete("ports", value[1]["id"], wait=False)
        else:
            self.apply(value)

    # The events

    def change_rules(self):
        self.apply(self.chance.choice(self.changing_objects()))

    def change_members(self):
        number = self.chance.randrange(300, 330)
        self.toggle(distant_port(f"far{number}", "clients", number=number))

    def change_port(self):
        value = self.visitor(self.chance.choice(list(VISITORS)))
        self.chance.choice((self.apply, self.apply, self.toggle))(value)

    def plug_or_unplug(self):
        id_ = self.chance.choice(list(VISITORS))
        (self.wires[id_].unplug if id_ in self.plugged else self.wires[id_].plug)()
        self.plugged ^= {id_}

    def replug(self):
        id_ = self.chance.choice(list(VISITORS))
        name = self.wires[id_].name
        adding = "add-port", self.box.bridge, name, "--", "set", "Interface", name
        self.box.vsctl(
            "--if-exists", "del-port", name, "--", *adding, f"external_ids:iface-id={id_}"
        )
        self.plugged.add(id_)

    def kill_agent(self):
        """At any point of a change: before it is stored, or with its flows under way."""
        change = self.remember(*self.changing_objects(), self.visitor("v10"))
        with ThreadPoolExecutor(1) as thread:
            applying = thread.submit(self.agent.apply, change, wait=False)
            self.plug_or_unplug()
            time.sleep(self.chance.random() ** 2 / 10)
            self.agent.kill()
        self.chance.choice((self.replug, self.plug_or_unplug, self.kill_agent_as_it_starts))()
        self.agent.start()
        acknowledged = applying.exception() is None
        with suppress(OSError, HTTPException):
            applying.result()
        answer = self.agent.apply(self.state, prune=True, wait=False)
        assert not answer["removed"]
        assert not (acknowledged and answer["changed"]), answer

    def kill_agent_as_it_starts(self):
        process = self.box.spawn(sys.executable, "-m", "portwright", "agent", *self.agent.flags)
        time.sleep(self.chance.random())
        process.kill()
        process.wait()

    def restart_ovsdb(self):
        self.box.restart_ovsdb()

    def restart_vswitchd(self):
        self.change_rules()
        with self.outage():
            self.box.restart_vswitchd()
            self.features.switch_restarted()
            if self.chance.random() < 0.3:
                self.agent.kill()
                self.agent.start()

    def edit_flows(self):
        table = self.chance.choice(self.tables)
        command, *arguments = self.chance.choice(
            [
                ("del-flows", f"table={table}"),
                ("add-flow", f"table={table},priority=65535,actions=drop"),
                ("del-flows",),
                ("del-groups",),
                ("del-meters",),
            ]
        )
        with self.outage():
            self.box.ofctl(command, self.box.bridge, *arguments)
            self.change_port()

    @contextmanager
    def outage(self):
        """Allowed frames may be lost from here until the switch is right again."""
        starts = {name: stream.sent - _IN_FLIGHT for name, stream in self.allowed.items()}
        yield
        faults.wait_until_equal(self.agent)
        self.box.settle()
        goals = {stream: stream.arrived + 3 for stream in self.allowed.values()}
        wait_until(lambda: all(s.arrived >= n for s, n in goals.items()), "the streams to resume")
        for name, stream in self.allowed.items():
            self.excused[name].append(range(starts[name], stream.sent + 1))

    # The run

    def run(self, events, say=lambda _: None):
        weights = {
            self.change_rules: 22,
            self.change_members: 15,
            self.change_port: 18,
            self.plug_or_unplug: 18,
            self.replug: 10,
            self.kill_agent: 7,
            self.restart_ovsdb: 2,
            self.restart_vswitchd: 2,
            self.edit_flows: 6,
            self.features.watch_anew: 3,
            **dict.fromkeys(self.features.changes, 4),
        }
        script = [*weights, *self.chance.choices([*weights], [*weights.values()], k=events)][
            :events
        ]
        self.chance.shuffle(script)
        with self.streams():
            for number, event in enumerate(script, 1):
                self.counts[event.__name__] += 1
                self.note(event.__name__)
                if changed := event():
                    self.apply(changed)
                if number % _CHECK_EVERY == 0:
                    self.check()
                    say(f"{number} events")
            self.check()
        return self.judge()

    def note(self, what):
        """Remembers how far each stream was, so that a lost frame can be put down to an event."""
        self.history.append((what, {name: stream.sent for name, stream in self.allowed.items()}))

    def check(self):
        self.note("check")
        assert not any(stream.arrived for stream in self.denied.values()), self.passed()
        wait_until(lambda: self.agent.status()["switch"]["database"], "the database")
        self.host.settle()
        faults.wait_until_equal(self.agent)
        self.features.check(self.host)

    def passed(self):
        return {name: stream.arrived for name, stream in self.denied.items()}

    @contextmanager
    def streams(self):
        wires, visitor = self.wires, endpoint(VISITORS["v10"])
        with ExitStack() as stack:

            def stream(sender, receiver, build):
                made = self.box.stream(wires[sender], wires[receiver], build, _RATE, 10_000_000)
                return stack.enter_context(made)

            def to_23(target):
                return lambda data: frames.udp(A, target, 23, payload=data)

            self.allowed = {
                "requests": stream("a", "b", faults.request),
                "replies": stream("b", "a", faults.reply),
            }
            self.denied = {
                "from no member": stream("c", "b", faults.intrusion),
                "to a denied port": stream("a", "b", to_23(B)),
                "to a visitor": stream("a", "v10", to_23(visitor)),
                "forged by a visitor": stream("v11", "b", faults.request),
            }
            for streams, plans in (
                (self.allowed, self.features.allowed(wires)),
                (self.denied, self.features.denied(wires)),
            ):
                for name, plan in plans.items():
                    made = self.box.stream(*plan, _FEATURE_RATE, 10_000_000)
                    streams[name] = stack.enter_context(made)
            stack.callback(self.features.stop_watching)
            yield

    def judge(self):
        assert not any(self.passed().values()), self.passed()
        summary = {"events": dict(self.counts), "allowed frames": 0, "of them in outages": 0}
        for name, stream in self.allowed.items():
            excused = {number for outage in self.excused[name] for number in outage}
            if lost := sorted(set(stream.lost) - excused):
                before = [(what, at[name]) for what, at in self.history if at[name] <= lost[0]]
                raise AssertionError(f"{name}: lost {lost} after {before[-3:]}")
            summary["allowed frames"] += stream.sent
            summary["of them in outages"] += len(excused)
        summary["denied frames"] = sum(stream.sent for stream in self.denied.values())
        answer = self.agent.apply(self.state, prune=True)
        assert (answer["changed"], answer["removed"]) == ([], [])
        assert "Traceback" not in self.agent.log
        return summary


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with Sandbox() as box:
        chaos = Chaos(box, options.seed)
        try:
            summary = chaos.run(options.events, lambda text: print(text, flush=True))
        except BaseException:
            print(chaos.agent.log[-5000:])
            raise
    for name, value in summary.items():
        print(f"{name}: {value}")
    print("No denied frame passed, and no allowed one was lost outside an outage.")


if __name__ == "__main__":
    main()
