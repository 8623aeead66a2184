"""Lets long work share the event loop, so that a new port does not wait for it.

A plug needs about ten turns of the loop, and waits for one slice of other work in each.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

_T = TypeVar("_T")

_SLICE_SECONDS = 0.0005
FLOWS_AT_ONCE = 40
"""How many flows can be compiled in about that time."""


async def in_turns(items: Iterable[_T]) -> AsyncIterator[_T]:
    """The items, with a turn for other tasks whenever a slice of time has gone on them."""
    due = time.perf_counter() + _SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > due:
            await asyncio.sleep(0)
            due = time.perf_counter() + _SLICE_SECONDS
