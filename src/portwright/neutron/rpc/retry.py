"""Trying a call again until whatever it needs is back."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from portwright.neutron.errors import Refused, Unreachable

log = logging.getLogger(__name__)

_T = TypeVar("_T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0


async def persist(
    call: Callable[[], Awaitable[_T]],
    despite: tuple[type[Exception], ...] = (Unreachable, Refused),
) -> _T:
    pause = _FIRST_PAUSE
    while True:
        try:
            return await call()
        except despite as error:
            log.warning("%s; the switch stays as it is, and we try again", error)
        # Hosts that lost the server together must not all come back together.
        await asyncio.sleep(random.uniform(pause / 2, pause))
        pause = min(2 * pause, _LONGEST_PAUSE)
