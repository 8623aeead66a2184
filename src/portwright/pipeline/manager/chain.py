"""The flows that link the functions and the stages into one pipeline."""

from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise

from msgspec import Struct

from portwright.openflow import actions as wire
from portwright.pipeline.actions import Fork, Goto, Set
from portwright.pipeline.batch import Attachment
from portwright.pipeline.function import EGRESS, INGRESS, Function
from portwright.pipeline.matches import on_port
from portwright.pipeline.stages import DISCARD, Deflector, Output, Stage, Tagging
from portwright.pipeline.tables import (
    DONE,
    DROP,
    NEXT,
    AnyTable,
    Drops,
    Flow,
    Register,
    Slot,
    Table,
    Term,
    Unclaimed,
)

from .flowset import FlowSet
from .layout import Layout


class Links(Struct, frozen=True):
    """The owner of the jumps between functions. They lead past the functions that are `idle`.

    A dropped packet is shown only to the `Drops` tables that have flows, which are `watching`.
    """

    idle: frozenset[str]
    watching: tuple[Drops, ...]


def links_for(layout: Layout, flows: FlowSet, bypassed: Collection[str]) -> Links:
    """A function is idle while every packet would only miss its way through it.

    Skipping it saves lookups, so a feature that is loaded and unused costs packets nothing.
    """

    def is_idle(function: Function) -> bool:
        for table in function.declared(Table):
            if table.miss not in (NEXT, DONE) or not flows.has_only_a_miss(layout.numbers[table]):
                return False
            if table.miss is DONE:
                break
        return not isinstance(function, Stage)

    # A port's way round a failed function starts at the exit of the function before it.
    pairs = pairwise(layout.chain)
    idle = frozenset(f.name for f, then in pairs if then.name not in bypassed and is_idle(f))
    return Links(
        idle, tuple(t for t in layout.drops if not flows.has_only_a_miss(layout.numbers[t]))
    )


class Chain(Stage):
    """Every table's miss, each function's jump to the next, and the ways round a quarantine."""

    name = "chain"
    direction = EGRESS

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self._layout = layout

    def flows(self) -> Iterator[Flow]:
        layout = self._layout
        for function in layout.chain:
            for table in function.declared(Table):
                silent = isinstance(function, Stage) and table.miss is DROP
                miss: list[object] = [] if silent else [table.miss]
                if table is Tagging.segments:
                    miss += self._calls(t for t in layout.numbers if isinstance(t, Unclaimed))
                yield table.flow([], *miss, priority=0)
        for function, following in pairwise(layout.chain):
            if following.slot is Slot.FORWARDING or isinstance(following, Output):
                yield Tagging.onward.flow([], Goto(layout.exits[function.name]))
                break

    def _calls(self, tables: Iterable[AnyTable]) -> Iterator[Fork]:
        """Shows each of these tables its own copy of the packet."""
        for table in tables:
            yield Fork((wire.Resubmit(self._layout.numbers[table]),))

    def link_flows(self, links: Links) -> Iterator[Flow]:
        owners = self._layout.functions
        for direction, discard in DISCARD.items():
            watching = (t for t in links.watching if owners[t.owner].direction == direction)
            yield discard.flow([], *self._calls(watching), priority=0)
        *functions, following = self._layout.chain
        for function in reversed(functions):
            yield self._link(function, [], following.declared(Table)[0], priority=0)
            if function.name not in links.idle:
                following = function

    def attachment_flows(self, attachment: Attachment) -> Iterator[Flow]:
        for function, following in pairwise(self._layout.chain) if attachment.bypassed else ():
            if following.name in attachment.bypassed:
                past = self._layout.exits[following.name]
                yield self._link(function, [on_port(attachment.port)], past, priority=100)

    def _link(self, function: Function, match: list[Term], to: Table, priority: int) -> Flow:
        fresh_start: list[object] = []
        if isinstance(function, Deflector):
            # What the sender's zone, or an earlier receiver, made of the packet is of no account.
            ingress = (f for f in self._layout.functions.values() if f.direction == INGRESS)
            own = (r for f in ingress if not isinstance(f, Stage) for r in f.declared(Register))
            fresh_start = [wire.CtClear(), *(Set(register, None) for register in own)]
        exit_ = self._layout.exits[function.name]
        return exit_.flow(match, *fresh_start, Goto(to), priority=priority)
