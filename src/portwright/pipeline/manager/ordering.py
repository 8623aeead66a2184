"""Puts functions in order by what they declare, never by the order in which they were loaded."""

import re
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

from portwright.pipeline.errors import PipelineError
from portwright.pipeline.function import Function, needed_functions
from portwright.pipeline.registers import MANAGER
from portwright.pipeline.tables import Declaration, Register, Slot, Table

_NAME = re.compile(r"[a-z][a-z0-9-]{0,39}")


def ordered(functions: Iterable[Function], reserved: Iterable[str]) -> list[Function]:
    """Egress functions and then ingress functions, each by slot, neighbours and name."""
    by_name: dict[str, Function] = {}
    taken = {MANAGER, *reserved}
    for function in functions:
        _check_declaration(function)
        if function.name in taken:
            raise PipelineError(f"two functions are named {function.name}")
        taken.add(function.name)
        by_name[function.name] = function
    for function in by_name.values():
        _check_needs(function, by_name)
    _check_marks(by_name)
    earlier = predecessors(list(by_name.values()))
    try:
        TopologicalSorter(earlier).prepare()
    except CycleError as error:
        raise PipelineError(f"order cycle: {' before '.join(error.args[1])}") from None
    waiting = sorted(by_name.values(), key=lambda f: (f.direction, f.slot, f.name))
    placed: dict[str, Function] = {}
    while waiting:
        ready = next(f for f in waiting if earlier[f.name] <= placed.keys())
        waiting.remove(ready)
        placed[ready.name] = ready
    return list(placed.values())


def predecessors(functions: Sequence[Function]) -> dict[str, set[str]]:
    """For each function, those that are declared to run before it."""
    by_name = {function.name: function for function in functions}
    earlier: dict[str, set[str]] = {name: set() for name in sorted(by_name)}
    for function in functions:
        pairs = [(function.name, name) for name in function.before]
        pairs += [(name, function.name) for name in function.after]
        pairs += [(name, function.name) for name in _writers(function, by_name)]
        for first, second in pairs:
            if first in by_name and second in by_name:
                _check_pair(by_name[first], by_name[second])
                earlier[second].add(first)
    return earlier


def _writers(function: Function, by_name: dict[str, Function]) -> list[str]:
    """Needed functions that packets must pass first, because they fill the needed fields."""
    return [
        need.owner
        for need in function.needs
        if isinstance(need, Register)
        and need.owner in by_name
        and by_name[need.owner].declared(Table)
        and (by_name[need.owner].direction, function.direction) != ("egress", "ingress")
    ]


def _check_pair(first: Function, second: Function) -> None:
    problem = f"{first.name} cannot run before {second.name}"
    if first.direction != second.direction:
        raise PipelineError(f"{problem}: one is in {first.direction}, one in {second.direction}")
    if first.slot > second.slot:
        slots = f"{first.slot.name.lower()} comes after {second.slot.name.lower()}"
        raise PipelineError(f"{problem}: slot {slots}")


def _check_declaration(function: Function) -> None:
    name = getattr(function, "name", None)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise PipelineError(
            f"{type(function).__name__} needs a name of lower-case letters, digits and hyphens"
        )
    if getattr(function, "direction", None) not in ("ingress", "egress"):
        raise PipelineError(f"{name} needs a direction, INGRESS or EGRESS")
    if not isinstance(function.slot, Slot):
        raise PipelineError(f"{name} needs a Slot as its slot, not {function.slot!r}")
    if function.slot is Slot.FORWARDING and function.direction != "egress":
        raise PipelineError(f"{name} is in ingress, which has no forwarding slot")
    for attribute in ("before", "after", "needs"):
        entries = getattr(function, attribute)
        if not isinstance(entries, tuple | list):
            raise PipelineError(f"{name}.{attribute} must be a tuple, not a single value")
        for entry in entries:
            if not isinstance(entry, (str, Declaration) if attribute == "needs" else str):
                raise PipelineError(
                    f"{name}.{attribute} holds {entry!r}, which is not a function's name"
                )


def _check_marks(by_name: dict[str, Function]) -> None:
    for one, other in combinations(sorted(by_name), 2):
        if bits := by_name[one].conntrack_mark & by_name[other].conntrack_mark:
            raise PipelineError(f"{one} and {other} both claim the conntrack mark's bits {bits:#x}")


def _check_needs(function: Function, by_name: dict[str, Function]) -> None:
    for name in sorted(needed_functions(function) - by_name.keys() - {MANAGER}):
        raise PipelineError(f"{function.name} needs {name}, which is not loaded")
    for need in function.needs:
        if isinstance(need, Declaration) and not need.public:
            raise PipelineError(f"{function.name} needs {need}, which {need.owner} keeps private")
