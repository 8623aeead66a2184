"""Streams a `watch` or a `capture` as lines of JSON, until the client goes."""

import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from aiohttp import web

from portwright.agent.engine import Engine
from portwright.agent.watch.functions import AFTER_FILTER, BEFORE_FILTER, Topic, Watchpoint
from portwright.agent.watch.sessions import Sessions

from .status import port_detail

_SECONDS_BETWEEN_COUNTS = 1.0


def watchpoints(port: str | None, *, drops_only: bool) -> list[Watchpoint]:
    topics: list[Topic] = ["drop"] if drops_only else ["accept", "drop"]
    return [Watchpoint(kind.name, topic, port) for kind in AFTER_FILTER for topic in topics]


def capture_points(port: str, *, after_filter: bool) -> list[Watchpoint]:
    kinds = AFTER_FILTER if after_filter else BEFORE_FILTER
    return [Watchpoint(kind.name, "capture", port) for kind in kinds]


async def stream(
    engine: Engine, sessions: Sessions, request: web.Request, points: Sequence[Watchpoint]
) -> web.StreamResponse:
    """The first line, `started`, comes once the switch has the watchpoints."""
    port = points[0].port
    cause = None if port is None else port_detail(engine, port)["cause"]
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    encode = msgspec.json.Encoder().encode_lines
    with sessions.open(points) as session:
        session.start_counting(await sessions.counted(session))
        await engine.settled(())
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(encode([{"event": "started", "port": port, "warning": cause}]))
            counted_at = time.monotonic()
            while True:
                lines = await session.take(_SECONDS_BETWEEN_COUNTS)
                if time.monotonic() - counted_at >= _SECONDS_BETWEEN_COUNTS:
                    if missed := session.newly_missed(await sessions.counted(session)):
                        lines.append({"time": time.time(), "event": "missed", "packets": missed})
                    counted_at = time.monotonic()
                if lines:
                    await response.write(encode(lines))
    return response
