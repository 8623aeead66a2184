"""A background flow of numbered frames, to show that traffic never passes or never stops."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from portwright.testing import probing
from portwright.testing.tools import SandboxError, wait_until
from portwright.testing.wire import RawSocket, Wire

_NUMBER_SIZE = 4


class Stream:
    """Numbered frames that are sent while a `with` block runs. Made by `Sandbox.stream`.

    The counts are final after the block.
    """

    def __init__(
        self,
        follow: Callable[[Wire], None],
        sender: Wire,
        receiver: RawSocket,
        build: Callable[[bytes], bytes],
        rate: float,
        limit: int,
    ) -> None:
        self.sent = 0
        self._follow = follow
        self._sender = sender
        self._receiver = receiver
        self._build = build
        self._interval = 1 / rate
        self._limit = limit
        self._mark = os.urandom(8).hex().encode()
        self._arrived: set[int] = set()
        self._stop = threading.Event()
        self._thread = ThreadPoolExecutor(1)

    @property
    def arrived(self) -> int:
        """How many of the frames have reached the receiver."""
        return len(self._arrived)

    @property
    def lost(self) -> list[int]:
        """The numbers, from 0, of the frames that have not."""
        return [number for number in range(self.sent) if number not in self._arrived]

    def wait(self, count: int = 10) -> None:
        """Return once `count` more frames have been sent."""
        goal = self.sent + count
        wait_until(lambda: self.sent >= goal or self._sending.done(), "the stream to go on")

    def __enter__(self) -> Self:
        self._sending = self._thread.submit(self._send)
        self.wait(1)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.shutdown()
        try:
            self._sending.result()
            self._follow(self._sender)
            self._count_arrivals()
        finally:
            self._receiver.close()

    def _send(self) -> None:
        while self.sent < self._limit:
            started = time.thread_time()
            self._sender.send(self._build(self._mark + self.sent.to_bytes(_NUMBER_SIZE)))
            self.sent += 1
            if self.sent % (probing.BURST // 2) == 0:
                # A switch that is merely short of CPU must not overflow, and so seem to drop.
                probing.wait_until_read(self._sender.switch, self._sender)
            self._count_arrivals()
            # On an emulated CPU, the full rate would leave none for the switch and the agent.
            if self._stop.wait(max(self._interval, 10 * (time.thread_time() - started))):
                return
        raise SandboxError(f"the stream ran out after {self._limit} frames, before its block ended")

    def _count_arrivals(self) -> None:
        for frame in self._receiver.drain():
            if number := frame.partition(self._mark)[2][:_NUMBER_SIZE]:
                self._arrived.add(int.from_bytes(number))
