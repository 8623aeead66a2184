"""The agent's links to the switch and to its source, for `status`, `doctor` and the metrics."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SLOW_ANSWER = 10.0


class Link:
    """Whether something answers, `since` when that has been so, and if it does not, the `error`."""

    def __init__(self) -> None:
        self.since = time.time()
        self.error: str | None = "it has not answered yet"

    @property
    def connected(self) -> bool:
        return self.error is None

    def set_error(self, error: str | None) -> None:
        if self.connected != (error is None):
            self.since = time.time()
        self.error = error


class SourceLink(Link):
    """The link to the server that the desired state comes from.

    `last_sync` is the last Unix time at which the server answered and nothing was left to fetch.
    """

    def __init__(self, name: str, unsent_reports: Callable[[], int]) -> None:
        super().__init__()
        self.name = name
        self.unsent_reports = unsent_reports
        self.last_sync: float | None = None
        self._in_sync = False

    def set_in_sync(self, in_sync: bool) -> None:
        if in_sync and not self._in_sync and self.connected:
            self.last_sync = time.time()
        self._in_sync = in_sync

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Wraps one call. A client may block for as long as its broker is away, so a call that
        takes too long counts as a failure while it goes on."""
        slow = f"a call has waited for {_SLOW_ANSWER:g} s"
        timer = asyncio.get_running_loop().call_later(_SLOW_ANSWER, self.set_error, slow)
        try:
            yield
        except Exception as error:
            self.set_error(str(error))
            raise
        finally:
            timer.cancel()
        # The first answer after a failure says nothing about what was missed meanwhile.
        if self.connected and self._in_sync:
            self.last_sync = time.time()
        self.set_error(None)

    def status(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "connected": self.connected,
            "since": self.since,
            "error": self.error,
            "in_sync": self.connected and self._in_sync,
            "last_sync": self.last_sync,
            "unsent_reports": self.unsent_reports(),
        }
