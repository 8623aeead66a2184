"""Actions that the core's stages may use and functions may not."""

from collections.abc import Sequence
from typing import Any

from portwright.openflow import actions as wire
from portwright.pipeline.actions import (
    Fan,
    Fork,
)
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import Function
from portwright.pipeline.manager.resolver import Resolver
from portwright.pipeline.tables import (
    AnyTable,
)

from .base import ActionType, describe_actions, link_actions, link_group


class _Fork(ActionType[Fork]):
    """The handling of `Fork`."""

    def check(self, action: Fork, function: Function, table: AnyTable) -> None:
        raise FlowError(_refusal(action))

    def link(self, action: Fork, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Clone(link_actions(action.actions, resolver))]

    def text(self, action: Fork) -> str:
        return f"fork ({describe_actions(action.actions)})"


class _Fan(ActionType[Fan]):
    """The handling of `Fan`."""

    def check(self, action: Fan, function: Function, table: AnyTable) -> None:
        raise FlowError(_refusal(action))

    def link(self, action: Fan, resolver: Resolver) -> Sequence[wire.Action]:
        return link_group("all", action.branches, resolver)

    def text(self, action: Fan) -> str:
        return f"each of ({' | '.join(map(describe_actions, action.branches))})"


class _Raw(ActionType[object]):
    """Anything else. From a stage it is an action of the switch's own."""

    def check(self, action: object, function: Function, table: AnyTable) -> None:
        raise FlowError(_refusal(action))

    def link(self, action: Any, resolver: Resolver) -> Sequence[wire.Action]:
        return [action]

    def text(self, action: object) -> str:
        return "forget in_port" if action == wire.CLEAR_IN_PORT else str(action)


def _refusal(action: object) -> str:
    if action == wire.NORMAL or (isinstance(action, str) and action.upper() == "NORMAL"):
        return "NORMAL would bypass the receivers' functions; end the flow with NEXT"
    if isinstance(action, wire.Output):
        return "a bare output would bypass the receiver's functions; use Redirect or Copy"
    if isinstance(action, wire.Resubmit):
        return "it may not jump to a table by number; use Goto or Call"
    return f"{action!r} is not one of the pipeline's actions"
