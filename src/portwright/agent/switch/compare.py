"""Finds where the switch differs from what the manager holds."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from portwright.openflow import Connection, FlowEntry
from portwright.openflow.actions import may_call_controller
from portwright.pipeline import Learned
from portwright.pipeline.manager.layout import COOKIE_PREFIX, COOKIE_PREFIX_MASK, Layout
from portwright.pipeline.manager.manager import Manager, Update

_Key = TypeVar("_Key")


@dataclass(slots=True)
class Difference:
    """What would make the switch equal the manager. `foreign` are the flows that nobody owns."""

    update: Update = field(default_factory=Update)
    foreign: list[FlowEntry] = field(default_factory=list)


async def compare_resources(connection: Connection, manager: Manager) -> Update:
    """The differences in groups and meters."""
    return Update(
        groups=_differing(manager.groups(), await connection.dump_groups()),
        meters=_differing(manager.meters(), await connection.dump_meters()),
    )


def flows_to_rebind(update: Update, manager: Manager) -> dict[bytes, bytes]:
    """The flows to write again, because the update puts back a meter that the switch had lost.

    The switch finds a meter when a flow is added. A flow that sends packets to the agent is taken
    even if its meter is missing, and then has no rate limit, although it looks right in a dump.
    """
    if not any(update.meters.values()):
        return {}
    flows = manager.compiler.flows.copy()
    return {key: body for key, body in flows.items() if may_call_controller(body)}


def flows_to_renew(manager: Manager) -> dict[bytes, bytes]:
    """The flows that have a hard timeout. Writing one again restarts it, and keeps its counters."""
    layout, flows = manager.layout, manager.compiler.flows
    held = (flow for table in layout.transient_tables for flow in flows.in_table(table).items())
    return {key: body for key, body in held if layout.hard_timeout(key)}


def compare_flows(
    wanted: dict[bytes, bytes], present: Iterable[FlowEntry], layout: Layout
) -> Difference:
    """It changes `wanted`. What a function has learned from traffic is no difference."""
    unequal = strike_equal(wanted, present, layout)
    foreign = [entry for entry in unequal if entry.key not in wanted]
    return Difference(Update({**{entry.key: None for entry in foreign}, **wanted}), foreign)


def strike_equal(
    wanted: dict[bytes, bytes], present: Iterable[FlowEntry], layout: Layout
) -> list[FlowEntry]:
    """Takes the flows that are present out of `wanted`, and returns the entries that are amiss."""
    unequal = []
    for entry in present:
        instructions = wanted.get(entry.key)
        if (
            instructions == entry.instructions
            and layout.cookies[entry.key[0]] == entry.cookie
            and layout.hard_timeout(entry.key) == entry.hard_timeout
            and not entry.idle_timeout
        ):
            del wanted[entry.key]
        elif instructions is not None or not is_learned(entry, layout):
            unequal.append(entry)
    return unequal


class Comparison:
    """Compares flows that come in parts, while the agent may be writing others."""

    def __init__(
        self, wanted: dict[bytes, bytes], written: Collection[bytes], layout: Layout
    ) -> None:
        """`written` grows by the keys that the agent writes, of which the parts say nothing."""
        self.amiss: list[FlowEntry] = []
        self._wanted = wanted
        self._written = written
        self._layout = layout

    def add(self, present: Iterable[FlowEntry]) -> None:
        self.amiss += strike_equal(self._wanted, present, self._layout)

    def result(self) -> Difference:
        wanted = {key: body for key, body in self._wanted.items() if key not in self._written}
        amiss = (entry for entry in self.amiss if entry.key not in self._written)
        return compare_flows(wanted, amiss, self._layout)


def is_ours(entry: FlowEntry) -> bool:
    return entry.cookie & COOKIE_PREFIX_MASK == COOKIE_PREFIX


def is_learned(entry: FlowEntry, layout: Layout) -> bool:
    table = layout.tables.get(entry.key[0])
    return is_ours(entry) and entry.hard_timeout > 0 and isinstance(table, Learned)


def _differing(
    wanted: Mapping[_Key, bytes], present: Mapping[_Key, bytes]
) -> dict[_Key, bytes | None]:
    changes: dict[_Key, bytes | None] = {key: None for key in present if key not in wanted}
    return changes | {key: body for key, body in wanted.items() if present.get(key) != body}
