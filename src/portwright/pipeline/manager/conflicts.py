"""Finds functions that work against each other without breaking any rule."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Literal

from msgspec import Struct

from portwright.openflow.fields import Field
from portwright.pipeline.actions import Learn, Move, Pop, Push, Redirect, Reflect, Set, Spread
from portwright.pipeline.function import Function
from portwright.pipeline.stages import Stage
from portwright.pipeline.tables import DROP, Slot, Table
from portwright.policy import Clause, Member

from .compiler import NamedFlow
from .flowset import as_bits
from .format import describe_match
from .manager import Manager
from .ordering import predecessors


class Contention(Struct, frozen=True):
    """If the order is `declared`, by slots or neighbours, the authors have chosen who wins."""

    kind: Literal["write", "consume"]
    first: str
    second: str
    declared: bool
    detail: str


def find_contention(manager: Manager) -> list[Contention]:
    """Looks at the flows for the present state. A filter's drops are its job, and not reported."""
    functions = [f for f in manager.layout.functions.values() if not isinstance(f, Stage)]
    flows: dict[str, list[NamedFlow]] = {}
    for named in manager.compiler.named_flows(lambda s: not isinstance(s, Clause | Member)):
        flows.setdefault(named.flow.table.owner, []).append(named)
    earlier = _ancestors(functions)
    found = []
    for first, second in combinations(functions, 2):
        if first.direction != second.direction:
            continue
        ours, theirs = flows.get(first.name, []), flows.get(second.name, [])
        declared = first.slot != second.slot or first.name in earlier[second.name]
        names = first.name, second.name
        if not declared:
            for field in sorted(_written(ours) & _written(theirs)):
                detail = f"both write {field}, and {second.name} wins only by its name"
                found.append(Contention("write", *names, False, detail))
        if second.slot is not Slot.FORWARDING and (detail := _consumes(first, ours, theirs)):
            found.append(Contention("consume", *names, declared, detail))
    return found


def _ancestors(functions: Sequence[Function]) -> dict[str, set[str]]:
    earlier = predecessors(functions)
    for function in functions:  # They are in order, so each predecessor's set is complete.
        own = earlier[function.name]
        own.update(*[earlier[name] for name in own])
    return earlier


def _flattened(actions: Sequence[object]) -> Iterator[object]:
    for action in actions:
        if isinstance(action, Spread):
            for branch in action.branches:
                yield from _flattened(branch)
        else:
            yield action


def _written(flows: Sequence[NamedFlow]) -> set[str]:
    """Header fields that some flow leaves changed. One that it saves and restores is not."""
    written: set[object] = set()
    for named in flows:
        holds: dict[object, object] = {}
        stack = []
        for action in _flattened(named.flow.actions):
            match action:
                case Push(place):
                    stack.append(holds.get(place, place))
                case Pop(place):
                    holds[place] = stack.pop()
                case Set(place) | Move(_, place):
                    holds[place] = None
                case Learn(load=load):
                    written.update(place for place, _ in load)
        written.update(place for place, origin in holds.items() if origin is not place)
    return {place.name for place in written if isinstance(place, Field)}


def _consumes(function: Function, ours: Sequence[NamedFlow], theirs: Sequence[NamedFlow]) -> str:
    passed = (n for n in theirs if isinstance(n.flow.table, Table) and n.flow.priority)
    matching = [(other, *as_bits(other.key)) for other in passed]
    for named in ours:
        for action in _flattened(named.flow.actions):
            if isinstance(action, Redirect | Reflect):
                verb = "redirects"
            elif action is DROP and function.slot is not Slot.FILTER:
                verb = "drops"
            else:
                continue
            mask, value = as_bits(named.key)
            for other, other_mask, other_value in matching:
                if not (value ^ other_value) & mask & other_mask:
                    return (
                        f"{named.flow.table} {verb} packets ({describe_match(named.flow.match)}) "
                        f"that {other.flow.table} matches ({describe_match(other.flow.match)})"
                    )
    return ""
