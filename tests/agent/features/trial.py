"""Features for the tests. What one does is chosen by the name of a port or an object."""

import asyncio
import itertools
import sys
import time

from portwright.feature import Feature, Metric, SwitchPort
from portwright.model import Id, Object, Port
from portwright.pipeline import (
    CONSUME,
    DROP,
    EGRESS,
    NEXT,
    Function,
    SendToAgent,
    Slot,
    Table,
    on_port,
)
from portwright.testing import frames
from tests.pipeline.lab import OPEN, A, B, udp_to

ASK = OPEN + 500


def misbehave(name, prefix=""):
    way = name.removeprefix(prefix) if name.startswith(prefix) else None
    if way == "raise":
        raise RuntimeError("on purpose")
    if way == "sleep":
        time.sleep(600)
    while way == "spin":
        pass


class Ban(Object, frozen=True):
    """The UDP ports to which `port_id` may not send."""

    section = "bans"
    noun = "ban"

    port_id: Id
    numbers: tuple[int, ...] = ()
    peer: str | None = None

    def references(self):
        return {("ports", self.port_id): "port_id"}


class Banning(Function):
    name, direction = "banning", EGRESS
    table = Table(miss=NEXT)

    def flows(self):
        yield self.table.flow(udp_to(ASK), SendToAgent("ask"), CONSUME, priority=300)

    def port_flows(self, port):
        misbehave(port.port.name, "function ")
        if number := port.data_of(int):
            yield self.table.flow([on_port(port), *udp_to(number)], DROP, priority=200)

    def item_flows(self, item):
        """A negative number lifts the ban."""
        yield self.table.flow(udp_to(abs(item)), DROP if item > 0 else NEXT)


class Bans(Feature):
    """The first number of a port's ban holds for that port, and the others for all."""

    name = "bans"
    kinds = (Ban,)
    functions = (Banning,)
    commands = ("echo",)

    def __init__(self, settings=None):
        super().__init__(settings)
        self.calls = []

    def port_data(self, port, state):
        self.calls.append(port.id)
        bans = state.referring_to(("ports", port.id), Ban)
        misbehave(port.port.name)
        return bans[0].numbers[0] if bans and bans[0].numbers else None

    def items(self, value, state):
        yield from value.numbers[1:]
        misbehave(value.name)
        if value.name == "endless":
            yield from itertools.count()

    def resources(self, value, state):
        if value.name == "mistyped":
            yield SwitchPort("t0", "gre", external_ids=None)
        if value.peer:
            bridge, name = value.peer, f"to-{value.id}"
            yield SwitchPort(name, "patch", options={"peer": f"from-{value.id}"})
            yield SwitchPort(f"from-{value.id}", "patch", bridge, {"peer": name}, tag=7)

    async def run(self, context):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._answer(context))
            while True:
                await context.changed()
                way = (tap := context.state.get(Port, "tap")) and tap.name.removeprefix("task ")
                if way == "exit":
                    sys.exit()
                while way == "flood":
                    await context.send("b", frames.udp(A, B, 9))
                misbehave(way)

    async def _answer(self, context):
        while event := await context.receive():
            misbehave(event.port.port.name, "child ")
            await context.send(event.port.id, frames.udp(B, A, OPEN, payload=b"from the task"))

    async def echo(self, context, text):
        misbehave(text)
        return f"{text} for {len(context.ports)} ports"

    def status(self, state):
        yield f"{len(state.all(Ban))} bans"

    def metrics(self, state):
        yield Metric("count", "Bans.", len(state.all(Ban)))


class Guarding(Function):
    name, direction, slot = "guarding", EGRESS, Slot.FILTER
    table = Table(miss=NEXT)


class Guard(Feature):
    """A filter that must know whether a port's ban is whole."""

    name = "guard"
    functions = (Guarding,)

    def port_data(self, port, state):
        misbehave(port.port.name, "guard ")
        return state.loaded(Ban, port.id)
