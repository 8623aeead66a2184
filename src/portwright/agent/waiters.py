"""Callers who wait for objects to be in the switch."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from portwright.model import Key

from .planner import Planner


@dataclass(slots=True)
class _Waiter:
    keys: Sequence[Key] | None
    done: asyncio.Future[None]
    planned: bool = False


class Waiters:
    def __init__(self) -> None:
        self._waiting: list[_Waiter] = []

    def add(self, keys: Sequence[Key] | None) -> asyncio.Future[None]:
        """With `None`, it waits for everything."""
        waiter = _Waiter(keys, asyncio.get_running_loop().create_future())
        self._waiting.append(waiter)
        return waiter.done

    def mark_planned(self) -> None:
        """The provider lane holds nothing more of those who wait now."""
        for waiter in self._waiting:
            waiter.planned = True

    def satisfied(self, planner: Planner) -> list[asyncio.Future[None]]:
        """Those who may be released once all that was planned is in the switch."""
        self._waiting = [waiter for waiter in self._waiting if not waiter.done.done()]
        return [w.done for w in self._waiting if w.planned and not _behind(w.keys, planner)]


def release(waiters: Iterable[asyncio.Future[None]]) -> None:
    for done in waiters:
        if not done.done():
            done.set_result(None)


def _behind(keys: Sequence[Key] | None, planner: Planner) -> bool:
    queue = planner.loads.queue
    if keys is None or not queue:
        return bool(queue)
    removing = any(load.stale or not load.missing for load in queue)
    return removing or any(map(len, planner.backlog(keys)))
