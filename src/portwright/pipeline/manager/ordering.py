"""Puts functions in order, and says why each stands where it does.

From strongest to weakest: direction and slot, the operator's lists, `needs`, `before` and `after`,
roles, and names. The order in which functions were loaded never counts.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import combinations, pairwise
from typing import NamedTuple

from portwright.pipeline.errors import PipelineError
from portwright.pipeline.function import Function, needed_functions
from portwright.pipeline.registers import MANAGER
from portwright.pipeline.tables import Declaration, Register, Role, Slot, Table

from .roles import RoleOrigin, role_of

_NAME = re.compile(r"[a-z][a-z0-9-]{0,39}")
_SETTING = "[pipeline] order"


class Position(NamedTuple):
    """A function's role, and in words why it follows its neighbour.

    `overruled` lists those of its declarations that the operator's order has set aside.
    """

    role: Role
    role_from: RoleOrigin
    why: str
    overruled: tuple[str, ...]


class Order:
    """The functions in the order in which packets pass them: egress first, then ingress."""

    def __init__(
        self,
        functions: Iterable[Function],
        reserved: Iterable[str] = (),
        lists: Sequence[Sequence[str]] = (),
    ) -> None:
        self._by_name = _checked(functions, reserved)
        self._roles = {name: role_of(function) for name, function in self._by_name.items()}
        # For each function, those that must come after it, each with the reason.
        self._later: dict[str, dict[str, str]] = {name: {} for name in self._by_name}
        self._overruled: dict[str, list[str]] = {name: [] for name in self._by_name}
        for names in lists:
            self._follow_operator(names)
        for function, first, second, reason in self._declarations():
            self._follow_declaration(function, first, second, reason)
        self.functions = self._sorted()
        self.positions = {
            function.name: Position(
                *self._roles[function.name],
                self._why(previous, function),
                tuple(self._overruled[function.name]),
            )
            for previous, function in zip([None, *self.functions], self.functions, strict=False)
        }

    def is_declared(self, first: Function, second: Function) -> bool:
        """Whether someone chose that `first` runs earlier, and not only its role or its name."""
        return first.slot < second.slot or second.name in self._chains_from(first.name)

    def _follow_operator(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._by_name:
                near = "".join(
                    f" did you mean '{n}'?" for n in get_close_matches(name, self._by_name, 1)
                )
                known = ", ".join(self._by_name)
                raise PipelineError(
                    f"{_SETTING}: no function named {name!r} is loaded;{near} there are: {known}"
                )
        for first, second in pairwise(names):
            if problem := _contradiction(self._by_name[first], self._by_name[second]):
                raise PipelineError(f"{_SETTING}: {problem}")
            if back := self._chains_from(second).get(first):
                raise PipelineError(f"{_SETTING} has a cycle: {' before '.join([*back, second])}")
            self._later[first][second] = f"{_SETTING} says so"

    def _declarations(self) -> Iterator[tuple[str, str, str, str]]:
        """Who declares it, the earlier function, the later one, and the declaration in words."""
        for name, function in self._by_name.items():
            for other in _writers(function, self._by_name):
                yield name, other, name, f"{name} needs a field of {other}"
        for name, function in self._by_name.items():
            for other in filter(self._by_name.__contains__, function.before):
                yield name, name, other, f"{name} declares before {other}"
            for other in filter(self._by_name.__contains__, function.after):
                yield name, other, name, f"{name} declares after {other}"

    def _follow_declaration(self, function: str, first: str, second: str, reason: str) -> None:
        if problem := _contradiction(self._by_name[first], self._by_name[second]):
            raise PipelineError(problem)
        back = self._chains_from(second).get(first)
        if back is None:
            self._later[first].setdefault(second, reason)
        elif any(self._later[a][b].startswith(_SETTING) for a, b in pairwise(back)):
            self._overruled[function].append(reason)
        else:
            raise PipelineError(f"order cycle: {' before '.join([*back, second])}")

    def _chains_from(self, start: str) -> dict[str, list[str]]:
        """`start` and all that must follow it, each with the shortest chain that says so."""
        chains, queue = {start: [start]}, [start]
        for name in queue:
            for later in self._later[name]:
                if later not in chains:
                    chains[later] = [*chains[name], later]
                    queue.append(later)
        return chains

    def _most_urgent(self, function: Function) -> tuple[Role, str]:
        """The earliest role among a function and those of its slot that wait for it.

        A changer that a watcher must follow moves up with that watcher. Otherwise the watcher
        would wait behind every function whose name sorts before the changer's.
        """
        waiting = (self._by_name[name] for name in self._chains_from(function.name))
        return min((self._roles[f.name][0], f.name) for f in waiting if f.slot is function.slot)

    def _sorted(self) -> list[Function]:
        waiting = sorted(
            self._by_name.values(),
            key=lambda f: (f.direction, f.slot, self._most_urgent(f)[0], self._roles[f.name][0]),
        )
        placed = []
        while waiting:
            blocked = {later for function in waiting for later in self._later[function.name]}
            placed.append(next(function for function in waiting if function.name not in blocked))
            waiting.remove(placed[-1])
        return placed

    def _why(self, previous: Function | None, function: Function) -> str:
        slot = function.direction, function.slot
        if previous is None or (previous.direction, previous.slot) != slot:
            return "first in its slot"
        if reason := self._later[previous.name].get(function.name):
            return reason
        role, previous_role = self._roles[function.name][0], self._roles[previous.name][0]
        urgency, waiter = self._most_urgent(previous)
        if previous_role < role:
            return f"{previous_role} comes before {role}"
        if urgency < self._most_urgent(function)[0]:
            return f"{waiter} must follow {previous.name}, and {urgency} comes before {role}"
        return "by name"


def _checked(functions: Iterable[Function], reserved: Iterable[str]) -> dict[str, Function]:
    """The functions by name, in the order of their names."""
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
    return dict(sorted(by_name.items()))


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


def _contradiction(first: Function, second: Function) -> str | None:
    problem = f"{first.name} cannot run before {second.name}"
    if first.direction != second.direction:
        return f"{problem}: one is in {first.direction}, one in {second.direction}"
    if first.slot > second.slot:
        return f"{problem}: slot {first.slot.name.lower()} comes after {second.slot.name.lower()}"
    return None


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
