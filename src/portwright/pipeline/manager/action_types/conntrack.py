"""Actions that use the connection tracker."""

from collections.abc import Sequence

from portwright.openflow import Term, missing_prerequisite
from portwright.openflow import actions as wire
from portwright.openflow.fields import (
    CT_MARK,
    IP_FRAG,
)
from portwright.pipeline.actions import (
    Commit,
    Track,
)
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import Function
from portwright.pipeline.manager.resolver import Resolver
from portwright.pipeline.manager.validate import check_jump
from portwright.pipeline.registers import (
    PORT,
)
from portwright.pipeline.tables import (
    AnyTable,
    Slot,
    Table,
)

from .base import ActionType


class _Track(ActionType[Track]):
    """The handling of `Track`."""

    ends = tracks = True

    def check(self, action: Track, function: Function, table: AnyTable) -> None:
        _check_conntrack(function)
        check_jump(function, table, action.table, Table)

    def link(self, action: Track, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Conntrack(resolver.bits(PORT), table=resolver.layout.numbers[action.table])]

    def text(self, action: Track) -> str:
        return f"track, goto {action.table}"

    def unmet(self, action: Track, match: Sequence[Term]) -> str | None:
        return _unless_ip(match)


class _Commit(ActionType[Commit]):
    """The handling of `Commit`."""

    tracks = True

    def check(self, action: Commit, function: Function, table: AnyTable) -> None:
        _check_conntrack(function)
        if action.mark & ~function.conntrack_mark:
            raise FlowError(f"the mark {action.mark:#x} is outside its conntrack_mark")

    def link(self, action: Commit, resolver: Resolver) -> Sequence[wire.Action]:
        marking = (wire.SetField(CT_MARK, action.mark, action.mark),) if action.mark else ()
        return [wire.Conntrack(resolver.bits(PORT), commit=True, actions=marking)]

    def text(self, action: Commit) -> str:
        return f"commit with mark {action.mark:#x}"

    def unmet(self, action: Commit, match: Sequence[Term]) -> str | None:
        return _unless_ip(match)


def _unless_ip(match: Sequence[Term]) -> str | None:
    if missing_prerequisite(match, IP_FRAG):
        return "conntrack needs a match on IPv4 or IPv6 (eth_type)"
    return None


def _check_conntrack(function: Function) -> None:
    if function.slot is not Slot.FILTER:
        raise FlowError("only a function in the filter slot may use conntrack")
