"""What every type of action provides, and the functions that work on lists of actions."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_args

from portwright.openflow import Term, missing_prerequisite
from portwright.openflow import actions as wire
from portwright.openflow.fields import (
    Field,
)
from portwright.pipeline.actions import (
    Place,
    Pop,
    Push,
)
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import Function
from portwright.pipeline.manager.resolver import Resolver
from portwright.pipeline.tables import (
    AnyTable,
    Drops,
    Table,
    Unclaimed,
)

_A = TypeVar("_A")
_TYPES: dict[type, "ActionType[Any]"] = {}


class ActionType(Generic[_A]):
    """The manager's handling of one class of action. A subclass registers itself for that class."""

    # It is the last action of a flow.
    ends: ClassVar[bool] = False
    # It may stop the packet, so only a `Table` can hold it.
    stops: ClassVar[bool] = False
    # It passes on a copy of the packet, or something learned from it.
    watches: ClassVar[bool] = False
    # It uses conntrack, which a `Drops` table may not.
    tracks: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        (handled,) = get_args(vars(cls)["__orig_bases__"][0])
        _TYPES[handled] = cls()

    def check(self, action: _A, function: Function, table: AnyTable) -> None:
        """Raises `FlowError` if the function may not do this there. Stages are not checked."""

    def link(self, action: _A, resolver: Resolver) -> Sequence[wire.Action]:
        raise NotImplementedError

    def text(self, action: _A) -> str:
        return str(action)

    def reads(self, action: _A) -> Sequence[Place]:
        return ()

    def writes(self, action: _A) -> Sequence[Place]:
        return ()

    def unmet(self, action: _A, match: Sequence[Term]) -> str | None:
        """What the flow's match lacks for Open vSwitch to accept this action."""
        return first_unmet(match, (*self.reads(action), *self.writes(action)))

    def branches(self, action: _A) -> Sequence[Sequence[object]]:
        """The lists of actions that the packet goes on with, one or another."""
        return ()

    def takes(self, action: _A) -> str | None:
        """A verb for how it keeps the packet from all later functions, if it does."""
        return None


def type_of(action: object) -> ActionType[Any]:
    return _TYPES.get(type(action)) or _inherited(type(action))  # type: ignore[arg-type]


@cache
def _inherited(kind: type) -> ActionType[Any]:
    return next(_TYPES[base] for base in kind.__mro__ if base in _TYPES)


def check_actions(function: Function, table: AnyTable, actions: Sequence[object]) -> None:
    types = list(map(type_of, actions))
    for action, kind in zip(actions, types, strict=True):
        if isinstance(table, Drops | Unclaimed) and (kind.ends or kind.stops or kind.tracks):
            raise FlowError(f"{table} sees dropped packets, and cannot {kind.text(action)}")
        kind.check(action, function, table)
        if not isinstance(table, Table) and (kind.ends or kind.stops):
            raise FlowError(f"{table} must return, so it cannot {kind.text(action)}")
    if isinstance(table, Table) and (sum(kind.ends for kind in types) != 1 or not types[-1].ends):
        raise FlowError(
            "a flow must end, once, with NEXT, DONE, DROP, CONSUME, Goto, Track, Spread, "
            "Redirect or Reflect"
        )
    _check_stack(actions)


def link_actions(actions: Sequence[object], resolver: Resolver) -> tuple[wire.Action, ...]:
    linked: list[wire.Action] = []
    for index, action in enumerate(actions):
        kind = type_of(action)
        linked += kind.link(action, resolver)
        if kind.stops:
            # Only a meter stops a packet without ending its flow. Its drop would end the whole
            # packet, and with it the rest of a flood, so it and all that follows get a clone.
            copied = linked.pop(), *link_actions(actions[index + 1 :], resolver), *wire.FORCE_COPY
            return *linked, wire.Clone(copied)
    return tuple(linked)


def link_group(
    kind: Literal["all", "select"], branches: Sequence[Sequence[object]], resolver: Resolver
) -> Sequence[wire.Action]:
    buckets = tuple(link_actions(branch, resolver) for branch in branches)
    return [wire.Group(resolver.group(kind, buckets))]


def describe_actions(actions: Sequence[object]) -> str:
    return ", ".join(type_of(action).text(action) for action in actions) or "nothing"


def flattened(actions: Sequence[object]) -> Iterator[object]:
    """The actions, and those in their branches."""
    for action in actions:
        yield action
        for branch in type_of(action).branches(action):
            yield from flattened(branch)


def first_unmet(match: Sequence[Term], places: Iterable[Place]) -> str | None:
    missing = (missing_prerequisite(match, p) for p in places if isinstance(p, Field))
    return next(filter(None, missing), None)


def _check_stack(actions: Sequence[object]) -> None:
    saved: list[Place] = []
    for action in actions:
        if isinstance(action, Push):
            saved.append(action.place)
        elif isinstance(action, Pop) and (not saved or saved.pop().bits != action.place.bits):
            raise FlowError(f"unbalanced stack: no Push matches the Pop of {action.place.name}")
    if saved:
        raise FlowError(f"unbalanced stack: {saved[-1].name} is pushed and never popped")
