"""Actions that have a rate: meters, queues and packets sent to the agent."""

import math
from collections.abc import Sequence

from portwright.openflow import MeterSpec
from portwright.openflow import actions as wire
from portwright.pipeline.actions import (
    Enqueue,
    Limit,
    SendToAgent,
)
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import Function
from portwright.pipeline.manager.resolver import LIMITING, Resolver
from portwright.pipeline.stages import Input
from portwright.pipeline.tables import (
    AnyTable,
)

from .base import ActionType


class _Limit(ActionType[Limit]):
    """The handling of `Limit`."""

    stops = True

    def check(self, action: Limit, function: Function, table: AnyTable) -> None:
        _check_rate(action.rate)

    def link(self, action: Limit, resolver: Resolver) -> Sequence[wire.Action]:
        # OVS never refills a meter whose burst is less than a millisecond of its rate.
        burst = action.burst and max(action.burst, math.ceil(action.rate / 1000))
        spec = MeterSpec(action.rate, burst, action.packets)
        # `ovs-ctl restart` can restore a meter only as a flow's first action, so each meter has a
        # flow of its own. `Linker.meter_flows` makes them.
        table = resolver.layout.numbers[Input.meters]
        return [wire.Resubmit(table, in_port=resolver.meter(spec, LIMITING))]

    def text(self, action: Limit) -> str:
        return f"limit to {action.rate} {'packets' if action.packets else 'kbit'}/s"


class _Enqueue(ActionType[Enqueue]):
    """The handling of `Enqueue`."""

    def check(self, action: Enqueue, function: Function, table: AnyTable) -> None:
        _check_rate(action.min_kbps)

    def link(self, action: Enqueue, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.SetQueue(resolver.queue(action))]

    def text(self, action: Enqueue) -> str:
        return f"guarantee {action.min_kbps} kbit/s on {action.physical_network}"


class _SendToAgent(ActionType[SendToAgent]):
    """The handling of `SendToAgent`."""

    watches = True

    def check(self, action: SendToAgent, function: Function, table: AnyTable) -> None:
        _check_rate(action.rate)

    def link(self, action: SendToAgent, resolver: Resolver) -> Sequence[wire.Action]:
        meter = resolver.meter(MeterSpec(action.rate, action.burst, True), f"agent:{action.topic}")
        return [wire.Controller(f"{resolver.function.name}:{action.topic}".encode(), meter=meter)]

    def text(self, action: SendToAgent) -> str:
        return f"send {action.topic or 'it'} to the agent, {action.rate}/s at most"


def _check_rate(rate: int) -> None:
    if rate < 1:
        raise FlowError(f"a rate must be at least 1, not {rate}")
