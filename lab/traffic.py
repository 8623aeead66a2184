"""Numbered datagrams between two guests on any hosts, to see what passes during a change."""

import socket
import threading
import time
from contextlib import suppress
from typing import Self

from portwright.testing import wait_until

from .cloud import Vm

_LIMIT = 60_000
_IN_FLIGHT = 0.5


class Traffic:
    """Sends `rate` a second to a UDP port while its `with` block runs, up to 60,000 in all."""

    def __init__(self, sender: Vm, receiver: Vm, port: int, rate: float = 100) -> None:
        self._interval = 1 / rate
        self.sent: list[float] = []
        self.arrived: set[int] = set()
        self._out = sender.guest.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._in = receiver.guest.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._target = receiver.ip, port
        self._in.bind(self._target)
        for end in (self._in, self._out):
            end.setblocking(False)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._send)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        time.sleep(_IN_FLIGHT)
        self._receive()
        self._in.close()
        self._out.close()

    def wait_until_flowing(self, timeout: float = 180) -> int:
        """Waits until 20 in a row arrive of those sent from now on. Returns the last's number."""
        start = len(self.sent)

        def flowing() -> int | None:
            last = max(self.arrived.copy(), default=0)
            steady = last >= start + 20 and self.arrived.issuperset(range(last - 20, last))
            return last if steady else None

        return wait_until(flowing, f"datagrams to reach {self._target}", timeout)

    def lost(self, first: int, last: int) -> list[int]:
        return [number for number in range(first, last) if number not in self.arrived]

    def interruption(self, first: int, last: int) -> float:
        """The seconds from sending the first that was lost to sending the one after the last."""
        lost = self.lost(first, last)
        return self.sent[lost[-1] + 1] - self.sent[lost[0]] if lost else 0.0

    def _send(self) -> None:
        while len(self.sent) < _LIMIT and not self._stop.wait(self._interval):
            number = len(self.sent)
            self.sent.append(time.monotonic())
            # With no neighbour to send to, it counts as lost.
            with suppress(OSError):
                self._out.sendto(number.to_bytes(4), self._target)
            self._receive()

    def _receive(self) -> None:
        with suppress(BlockingIOError):
            while True:
                self.arrived.add(int.from_bytes(self._in.recv(4)))
