"""Callers who wait for objects to be in the switch.

Each waits only for the work that stood in the queue when it came, so later changes cannot hold it.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from portwright.agent.dataplane.dataplane import Dataplane
from portwright.agent.dataplane.pending_flows import PendingFlows
from portwright.model import Key


class _Outstanding:
    """What one group or remote still had in the queue when a caller began to wait."""

    def __init__(self, entry: PendingFlows[Any], *, additions: bool) -> None:
        self._entry = entry
        self._missing = list(entry.missing) if additions else []
        self._stale = list(entry.stale)

    def is_done(self) -> bool:
        entry = self._entry
        for owed, pending in ((self._missing, entry.missing), (self._stale, entry.stale)):
            if not pending:
                owed.clear()
            while owed and owed[-1] not in pending:
                owed.pop()
        lacks_summary = len(entry) > len(entry.missing) + len(entry.stale)
        return not (self._missing or self._stale or lacks_summary)


@dataclass(slots=True)
class _Waiter:
    """One caller, and the objects that it waits for."""

    keys: Sequence[Key] | None
    done: asyncio.Future[None]
    planned: bool = False
    outstanding: list[_Outstanding] | None = None
    ports: frozenset[str] = frozenset()  # Those whose new policy has not been sent.


class Waiters:
    """The callers who are waiting, as for `apply --wait`."""

    def __init__(self, dataplane: Dataplane) -> None:
        self._dataplane = dataplane
        self._waiting: list[_Waiter] = []

    def add(self, keys: Sequence[Key] | None) -> asyncio.Future[None]:
        """With `None`, it waits for everything."""
        self._forget_finished()
        waiter = _Waiter(keys, asyncio.get_running_loop().create_future())
        self._waiting.append(waiter)
        return waiter.done

    def start_over(self) -> None:
        """There is a new planner, with all its work before it."""
        for waiter in self._waiting:
            waiter.planned, waiter.outstanding = False, None

    def mark_planned(self) -> None:
        """Call it when the provider lane is about to take, or has taken, all changes so far."""
        for waiter in self._waiting:
            waiter.planned = True

    def satisfied(self) -> list[asyncio.Future[None]]:
        """Those who may be released once all that was planned is in the switch."""
        self._forget_finished()
        planned = [waiter for waiter in self._waiting if waiter.planned]
        changing = self._dataplane.planner.changing_ports
        for waiter in planned:
            waiter.ports = waiter.ports.intersection(changing)
            if waiter.outstanding is None:
                waiter.ports = frozenset(changing)
                waiter.outstanding = _outstanding(waiter.keys, self._dataplane)
            while waiter.outstanding and waiter.outstanding[-1].is_done():
                waiter.outstanding.pop()
        is_loading = self._dataplane.features.is_loading
        return [w.done for w in planned if not (w.outstanding or w.ports or is_loading(w.keys))]

    def _forget_finished(self) -> None:
        self._waiting = [waiter for waiter in self._waiting if not waiter.done.done()]


def release(waiters: Iterable[asyncio.Future[None]]) -> None:
    for done in waiters:
        if not done.done():
            done.set_result(None)


def _outstanding(keys: Sequence[Key] | None, dataplane: Dataplane) -> list[_Outstanding]:
    """The objects' own flows, and every removal: what was taken away has no object left."""
    queue = dataplane.planner.tracker.queue
    needed = set(queue)
    if keys is not None and queue:
        needed = {*dataplane.planner.pending_for(keys), *dataplane.uplinks.pending_for(keys)}
    return [
        _Outstanding(entry, additions=entry in needed)
        for entry in queue
        if entry in needed or entry.stale or not entry.missing
    ]
