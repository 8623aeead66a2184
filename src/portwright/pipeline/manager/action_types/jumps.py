"""Actions that move a packet between tables."""

from collections.abc import Sequence

from portwright.openflow import Term, missing_prerequisite
from portwright.openflow import actions as wire
from portwright.openflow.fields import (
    CT_NW_PROTO,
)
from portwright.pipeline.actions import (
    Call,
    Goto,
    Set,
    Spread,
    View,
)
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import Function
from portwright.pipeline.manager.resolver import Resolver
from portwright.pipeline.manager.validate import check_access, check_jump
from portwright.pipeline.registers import (
    DROPPED_IN,
)
from portwright.pipeline.stages import DISCARD
from portwright.pipeline.tables import (
    CONSUME,
    DROP,
    AnyTable,
    Exit,
    Lookup,
    Table,
)

from .base import ActionType, check_actions, describe_actions, link_actions, link_group


class _Exit(ActionType[Exit]):
    """The handling of `Exit`."""

    ends = True

    def link(self, action: Exit, resolver: Resolver) -> Sequence[wire.Action]:
        layout, table = resolver.layout, resolver.table
        if action is CONSUME:
            return ()
        if action is DROP:
            discard = DISCARD[layout.functions[table.owner].direction]
            mark = Set(DROPPED_IN, layout.numbers[table])
            return *link_actions([mark], resolver), wire.Resubmit(layout.numbers[discard])
        return [wire.Resubmit(layout.numbers[layout.following(table, action)])]

    def takes(self, action: Exit) -> str | None:
        return {DROP: "drops", CONSUME: "consumes"}.get(action)


class _Goto(ActionType[Goto]):
    """The handling of `Goto`."""

    ends = True

    def check(self, action: Goto, function: Function, table: AnyTable) -> None:
        check_jump(function, table, action.table, Table)

    def link(self, action: Goto, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Resubmit(resolver.layout.numbers[action.table])]

    def text(self, action: Goto) -> str:
        return f"goto {action.table}"


class _Call(ActionType[Call]):
    """The handling of `Call`."""

    def check(self, action: Call, function: Function, table: AnyTable) -> None:
        if isinstance(action.table, Lookup) and action.table.owner != function.name:
            check_access(function, action.table, "call")
        else:
            check_jump(function, table, action.table, Lookup)

    def link(self, action: Call, resolver: Resolver) -> Sequence[wire.Action]:
        number = resolver.layout.numbers[action.table]
        return [wire.Resubmit(number, ct=action.view is View.ORIGINAL)]

    def text(self, action: Call) -> str:
        view = " on the first packet" if action.view is View.ORIGINAL else ""
        return f"call {action.table}{view}"

    def unmet(self, action: Call, match: Sequence[Term]) -> str | None:
        if action.view is View.ORIGINAL and missing_prerequisite(match, CT_NW_PROTO):
            return "View.ORIGINAL needs a match on a valid connection (ct_state=+trk-inv)"
        return None


class _Spread(ActionType[Spread]):
    """The handling of `Spread`."""

    ends = True

    def check(self, action: Spread, function: Function, table: AnyTable) -> None:
        if not action.branches:
            raise FlowError("a Spread needs a branch")
        for branch in action.branches:
            check_actions(function, table, branch)
            if not all(isinstance(step, Set) for step in branch[:-1]):
                raise FlowError("a branch of a Spread can only Set fields before it ends")

    def link(self, action: Spread, resolver: Resolver) -> Sequence[wire.Action]:
        return link_group("select", action.branches, resolver)

    def text(self, action: Spread) -> str:
        return f"one of ({' | '.join(map(describe_actions, action.branches))})"

    def branches(self, action: Spread) -> Sequence[Sequence[object]]:
        return action.branches
