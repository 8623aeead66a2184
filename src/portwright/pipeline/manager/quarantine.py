"""Which functions have failed for what, and what that means for each port.

A failure reaches only the ports that depend on the thing that it failed for. Those ports skip the
function, unless they cannot do without it: then they are closed.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from portwright.pipeline.events import BoundPort
from portwright.pipeline.function import Function, needed_functions
from portwright.pipeline.stages import Stage
from portwright.pipeline.tables import Slot
from portwright.policy import GroupSummary


class Scope(NamedTuple):
    """What a function failed for. It decides which ports the failure reaches."""

    kind: Literal["host", "network", "port", "group", "remote", "uplink", "feature"]
    id: str = ""

    def __str__(self) -> str:
        return "this host" if self.kind == "host" else f"{self.kind} {self.id}"


HOST = Scope("host")


class Failure(NamedTuple):
    """One function's failure, with its cause in words."""

    function: str
    scope: Scope
    cause: str

    def __str__(self) -> str:
        return f"function {self.function} failed for {self.scope}: {self.cause}"


class QuarantineEffect(NamedTuple):
    """What failures mean for one port: the one that closes it, and those that it skips."""

    closed_by: Failure | None = None
    bypassed: tuple[Failure, ...] = ()


class Quarantine:
    """The present failures. `changed` has the scopes whose ports must be looked at again."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions
        self._failures: dict[Scope, dict[Hashable, dict[str, Failure]]] = {}
        self.changed: set[Scope] = set()

    def __iter__(self) -> Iterator[Failure]:
        """One failure for each function and scope."""
        for scope in self._failures:
            yield from self._within([scope]).values()

    def __bool__(self) -> bool:
        return bool(self._failures)

    def add(self, owner: Hashable, failure: Failure) -> None:
        owners = self._failures.setdefault(failure.scope, {})
        owners.setdefault(owner, {}).setdefault(failure.function, failure)
        self.changed.add(failure.scope)

    def clear(self, scope: Scope, owner: Hashable) -> None:
        if self._failures.get(scope, {}).pop(owner, None) is not None:
            self.changed.add(scope)
            if not self._failures[scope]:
                del self._failures[scope]

    def of_owner(self, owner: Hashable) -> list[Failure]:
        return [f for owners in self._failures.values() for f in owners.get(owner, {}).values()]

    def holds(self, function: str, scope: Scope, owner: Hashable) -> bool:
        """Whether the function is not to be asked for this owner's flows."""
        failures = self._failures
        return function in failures.get(scope, {}).get(owner, ()) or any(
            function in failed for failed in failures.get(HOST, {}).values()
        )

    def quarantine_effect(
        self, port: BoundPort, summaries: Mapping[str, GroupSummary]
    ) -> QuarantineEffect:
        if not self._failures:
            return QuarantineEffect()
        failed = self._within(scopes_of_port(port, summaries))
        # A filter that lacks one of its feature's items might pass what the item denies.
        of_items = self._within(scope for scope in self._failures if scope.kind == "feature")
        failed |= {name: f for name, f in of_items.items() if self._closes(f, port)}
        spreading = list(failed)
        for name in spreading:
            for function in self._functions.values():
                if name in needed_functions(function) and function.name not in failed:
                    cause = f"it needs {name}, which failed"
                    failed[function.name] = Failure(function.name, failed[name].scope, cause)
                    spreading.append(function.name)
        closing = (failure for failure in failed.values() if self._closes(failure, port))
        return QuarantineEffect(next(closing, None), tuple(failed.values()))

    def _within(self, scopes: Iterable[Scope]) -> dict[str, Failure]:
        return {
            name: failure
            for scope in scopes
            for failed in self._failures.get(scope, {}).values()
            for name, failure in failed.items()
        }

    def _closes(self, failure: Failure, port: BoundPort) -> bool:
        function = self._functions.get(failure.function)
        if function is None or isinstance(function, Stage):
            return True
        if function.slot not in (Slot.FILTER, Slot.FORWARDING):
            return False
        try:
            return function.serves(port)
        except Exception:
            return True


def scopes_of_port(port: BoundPort, summaries: Mapping[str, GroupSummary]) -> Iterator[Scope]:
    yield from (HOST, Scope("network", port.network.id), Scope("port", port.id))
    for _, group in port.policy.groups:
        yield Scope("group", group)
        for rule_set in summaries[group].rule_sets if group in summaries else ():
            if rule_set.remote is not None:
                yield Scope("remote", rule_set.remote.id)
