"""Keeps track of the link to Neutron, for `status`, `doctor` and the metrics."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from portwright.neutron.errors import Refused, Unreachable

_SLOW_ANSWER = 10.0


class Health:
    """Whether the server answers, `since` when that is so, and if not, the `error`.

    `last_sync` is the last Unix time at which the server answered and nothing was left to fetch.
    """

    def __init__(self) -> None:
        self.connected = False
        self.since = time.time()
        self.error: str | None = "the server has not answered yet"
        self.last_sync: float | None = None
        self._in_sync = False

    def set_in_sync(self, in_sync: bool) -> None:
        if in_sync and not self._in_sync and self.connected:
            self.last_sync = time.time()
        self._in_sync = in_sync

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Wraps one call. oslo.messaging may block for as long as the broker is away, so a call
        that takes too long counts as a failure while it goes on."""
        slow = f"the server has not answered in {_SLOW_ANSWER:g} s"
        timer = asyncio.get_running_loop().call_later(_SLOW_ANSWER, self._set, slow)
        try:
            yield
        except (Unreachable, Refused) as error:
            self._set(str(error))
            raise
        finally:
            timer.cancel()
        # The first answer after a gap proves nothing about what was missed in it.
        if self.connected and self._in_sync:
            self.last_sync = time.time()
        self._set(None)

    def _set(self, error: str | None) -> None:
        if self.connected != (error is None):
            self.connected, self.since = error is None, time.time()
        self.error = error
