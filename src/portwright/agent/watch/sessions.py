"""The running `watch` and `capture` commands.

A session's watchpoints are in the dataplane only while its request is open, and are never stored.
So they go when the client does. If the agent goes, their flows time out in the switch.
"""

import asyncio
import time
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from portwright.agent.engine import Engine
from portwright.model import Direction
from portwright.pipeline import PacketEvent

from .events import describe
from .functions import AFTER_FILTER, BEFORE_FILTER, Watchpoint

# A client that reads too slowly loses what does not fit, so that it cannot fill the agent's memory.
_WAITING_LINES = 2_000
_WAITING_BYTES = 8 << 20


class Session:
    """One command's watchpoints, and the lines that it has yet to be sent."""

    def __init__(self, points: Sequence[Watchpoint]) -> None:
        self.points = points
        self._lines: list[dict[str, Any]] = []
        self._bytes = 0
        self._ready = asyncio.Event()
        self._taken = 0
        self._missed = 0
        self._counted_before = 0

    def wants(self, function: str, event: PacketEvent) -> bool:
        room = len(self._lines) < _WAITING_LINES and self._bytes < _WAITING_BYTES
        return room and any(
            (point.function, point.topic) == (function, event.topic)
            and point.port in (None, event.port.id)
            for point in self.points
        )

    def offer(self, line: dict[str, Any]) -> None:
        self._lines.append(line)
        self._bytes += len(line.get("frame", ""))
        self._taken += 1
        self._ready.set()

    async def take(self, seconds: float) -> list[dict[str, Any]]:
        """The lines that are waiting, or none if none comes in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._ready.wait()
        self._ready.clear()
        lines, self._lines, self._bytes = self._lines, [], 0
        return lines

    def start_counting(self, counted: int) -> None:
        """Another session may have had the same watchpoints for a while."""
        self._counted_before = counted

    def newly_missed(self, counted: int) -> int:
        """How many more packets the switch has counted than have arrived here."""
        missed = max(self._missed, counted - self._counted_before - self._taken)
        more, self._missed = missed - self._missed, missed
        return more


class Sessions:
    """Hands each packet from a watchpoint to the sessions that asked for it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._open: list[Session] = []
        for kind in (*BEFORE_FILTER, *AFTER_FILTER):
            receive = partial(self._receive, kind.name, kind.direction)
            engine.reconciler.packets.receivers[kind.name] = receive

    @contextmanager
    def open(self, points: Sequence[Watchpoint]) -> Iterator[Session]:
        self._open.append(session := Session(points))
        try:
            self._update_switch()
            yield session
        finally:
            self._open.remove(session)
            self._update_switch()

    async def counted(self, session: Session) -> int:
        """How many packets have reached the session's watchpoints. The switch's count lags."""
        engine, total = self._engine, 0
        for point in session.points:
            for key in engine.manager.compiler.keys_of(point.item):
                if (connection := engine.connection) is not None and engine.switch_answers:
                    with suppress(ConnectionError):
                        entries = await connection.dump_flows(key[0])
                        total += sum(entry.packets for entry in entries if entry.key == key)
        return total

    def _update_switch(self) -> None:
        wanted = frozenset(point for session in self._open for point in session.points)
        self._engine.dataplane.watchpoints = wanted
        self._engine.reconciler.wake()

    def _receive(self, function: str, direction: Direction, event: PacketEvent) -> None:
        if not (sessions := [each for each in self._open if each.wants(function, event)]):
            return
        line: dict[str, Any] = {"time": time.time()}
        if event.topic == "capture":
            frame = b64encode(event.frame).decode()
            line |= {"event": "packet", "direction": direction, "frame": frame}
        else:
            line |= describe(event, direction)
        for session in sessions:
            session.offer(line)
