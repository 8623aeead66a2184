"""Interrupts a feature or a function that does not return.

Their code runs on the agent's one thread, so a hang in it would stop every port. While such code
may run, a timer samples the stack. If it finds the same call at every sample for long enough, it
raises `Hung` there, and the caller treats that like any other exception of the feature's. Nothing
is spent on each call, and the timer is off while the agent is idle.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from portwright.feature import Feature
from portwright.pipeline import FlowError, Function

_SAMPLES = 8
_INTERVAL = 0.25
# What has hung once may hang for every port, so it gets far less time from then on.
_SHORT_INTERVAL = 0.005
_CORE = ("portwright.pipeline.", "portwright.functions.")


class Hung(FlowError):
    """A feature's code ran for too long without returning."""


class Watchdog:
    """The timer and its samples. It does nothing until it is installed."""

    def __init__(self) -> None:
        self._installed = self._armed = False
        self._call: FrameType | None = None
        self._seconds = 0.0
        self._offenders: set[type] = set()
        self._bases: tuple[type, ...] = (Feature, Function)

    def install(self) -> None:
        """Takes SIGALRM. Call it from the main thread."""
        signal.signal(signal.SIGALRM, self._sample)
        self._installed = True

    def watch(self, base: type) -> None:
        """Has the methods of this class's subclasses count as features' code too."""
        self._bases += (base,)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Put it around synchronous code only."""
        if self._armed or not self._installed:
            yield
            return
        self._armed = True
        self._start_timer()
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._armed, self._call = False, None

    @property
    def _interval(self) -> float:
        return _SHORT_INTERVAL if self._offenders else _INTERVAL

    def _start_timer(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, self._interval, self._interval)

    def _sample(self, _: int, frame: FrameType | None) -> None:
        call, owner = _outermost_call(frame, self._bases) if self._armed else (None, None)
        self._seconds = self._seconds + self._interval if call is self._call else 0.0
        self._call = call
        if call is None or owner is None:
            return
        limit = _SAMPLES * (_SHORT_INTERVAL if owner in self._offenders else _INTERVAL)
        if self._seconds >= limit:
            self._offenders.add(owner)
            self._start_timer()
            raise Hung(f"{call.f_code.co_name} did not return, and was interrupted")


def _outermost_call(
    frame: FrameType | None, bases: tuple[type, ...]
) -> tuple[FrameType | None, type | None]:
    """The method of a feature or function that the agent called, and its class."""
    found: tuple[FrameType | None, type | None] = None, None
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = type(frame.f_locals.get("self"))
            if issubclass(owner, bases) and not owner.__module__.startswith(_CORE):
                found = frame, owner
        frame = frame.f_back
    return found


# A process has one such timer.
WATCHDOG = Watchdog()
