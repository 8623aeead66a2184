"""The chaos run of a standalone host, with a real agent and switch.

    python -m tests.agent.chaos [--events 1000] [--seed 1]

Foreign edits only take flows away or add drops: an edit that opens the bridge passes traffic until
it is repaired, whatever the agent does.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import wraps
from http.client import HTTPException

from portwright.testing import Sandbox, frames, wait_until
from tests.agent.chaos_features import CARRIED, Features
from tests.support import faults
from tests.support.chaos import ChaosRun, main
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
_RATE = 100


class Chaos(ChaosRun):
    """`a`, `b` and `c` stay as in `faults.serving`. The visitors and all rules and members move."""

    def __init__(self, box, seed):
        super().__init__(box, seed)
        self.features = Features(box, self.chance)
        ports = "a", "b", "c", "router", "collector", *VISITORS
        self.host = Host(box, "--deferred-rate", 20_000, config=self.features.config, ports=ports)
        self.agent, self.wires = self.host.agent, self.host.wires
        self.plugged, self.objects = set(VISITORS), {}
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

    def _applying(self, change):
        """A feature's event only returns the object that it has changed."""
        return wraps(change)(lambda: self.apply(change()))

    # The run

    def weights(self):
        return {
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
            **dict.fromkeys(map(self._applying, self.features.changes), 4),
        }

    def allowed_streams(self):
        a, b = self.wires["a"], self.wires["b"]
        return {
            "requests": (a, b, faults.request, _RATE),
            "replies": (b, a, faults.reply, _RATE),
            **self.features.allowed(self.wires),
        }

    def denied_streams(self):
        def to_23(target):
            return lambda data: frames.udp(A, target, 23, payload=data)

        wires, visitor = self.wires, endpoint(VISITORS["v10"])
        return {
            "from no member": (wires["c"], wires["b"], faults.intrusion, _RATE),
            "to a denied port": (wires["a"], wires["b"], to_23(B), _RATE),
            "to a visitor": (wires["a"], wires["v10"], to_23(visitor), _RATE),
            "forged by a visitor": (wires["v11"], wires["b"], faults.request, _RATE),
            **self.features.denied(wires),
        }

    def check(self):
        wait_until(lambda: self.agent.status()["switch"]["database"], "the database")
        self.host.settle()
        faults.wait_until_equal(self.agent)
        self.features.check(self.host)

    def run(self, *arguments):
        try:
            summary = super().run(*arguments)
        finally:
            self.features.stop_watching()
        answer = self.agent.apply(self.state, prune=True)
        assert (answer["changed"], answer["removed"]) == ([], [])
        return summary


if __name__ == "__main__":
    main(Sandbox, Chaos, events=1000)
