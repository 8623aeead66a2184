"""Finds with real packets when each port's rules are in force. It knows nothing of the agent.

Each round sends every port a packet that its policy denies, and then one that it allows. The policy
is in force from the first allowed packet after the last denied one.
"""

import select
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from portwright.testing import Endpoint, Wire, frames

_MARK = b"portwright-probe"
# Rounds come further apart as time passes, so a slow agent is not slowed further by them.
_SHORTEST_PAUSE, _RESOLUTION = 0.01, 0.02
_DHCP_PAUSE = 0.002
_TO_DHCP_SERVER, _TO_DHCP_CLIENT = b"\x00\x44\x00\x43", b"\x00\x43\x00\x44"
_UDP_PORTS = slice(34, 38)
_MOST_ROUNDS = 60_000


@dataclass(slots=True)
class Target:
    """A port to probe, from its `start` on. `leaked` counts the denied packets that arrived.

    One that `asks` sends DHCP discovers until it is `offered` an address by the probe's sender.
    """

    wire: Wire
    address: Endpoint
    start: float | None = None
    enforced: float | None = None
    leaked: int = 0
    last_leak: int = -1
    asks: bool = False
    offered: float | None = None


class Probe:
    """A thread that probes while its `with` block runs. `allowed` and `denied` are UDP ports."""

    def __init__(self, sender: Target, targets: Sequence[Target], allowed: int, denied: int):
        self.targets = targets
        self._sender = sender
        self._ports = {False: denied, True: allowed}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> Self:
        for target in (self._sender, *self.targets):
            target.wire.drain()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    @property
    def done(self) -> bool:
        return all(target.enforced is not None and not target.asks for target in self.targets)

    def slowest(self) -> float:
        return max((target.enforced or 0) - (target.start or 0) for target in self.targets)

    def _run(self) -> None:
        readable = select.poll()
        by_descriptor = {target.wire.fileno(): target for target in (self._sender, *self.targets)}
        for descriptor in by_descriptor:
            readable.register(descriptor, select.POLLIN)
        round_ = 0
        while round_ < _MOST_ROUNDS:
            started = [(t, t.start) for t in self.targets if t.start is not None]
            round_ += bool(started)
            for target, _ in started:
                self._send(target, round_)
            now = time.monotonic()
            ages = [now - start for target, start in started if target.enforced is None]
            pause = min(ages, default=5 if self.done else 0) * _RESOLUTION
            shortest = _DHCP_PAUSE if any(t.asks for t in self.targets) else _SHORTEST_PAUSE
            until = now + max(shortest, pause)
            while (left := until - time.monotonic()) > 0:
                for descriptor, _ in readable.poll(left * 1000):
                    self._receive(by_descriptor[descriptor])
            if self._stop.is_set():
                return

    def _send(self, target: Target, round_: int) -> None:
        if target.asks:
            target.wire.send(frames.dhcp_discover(target.address))
        for allowed in (False, True) if target.enforced is None else (False,):
            payload = _MARK + f" {target.address.ip} {round_} {allowed:d} ".encode()
            # A new source port makes each a new connection.
            frame = frames.udp(
                self._sender.address,
                target.address,
                self._ports[allowed],
                source_port=1024 + round_,
                payload=payload,
            )
            self._sender.wire.send(frame)

    def _receive(self, target: Target) -> None:
        for frame in target.wire.drain():
            if frame[_UDP_PORTS] == _TO_DHCP_SERVER and target is self._sender:
                for client in (each for each in self.targets if each.asks):
                    target.wire.send(frames.dhcp_offer(target.address, client.address))
            elif frame[_UDP_PORTS] == _TO_DHCP_CLIENT and target.asks:
                target.asks, target.offered = False, time.monotonic()
            words = frame.partition(_MARK)[2].split()
            if len(words) < 3 or words[0].decode() != target.address.ip:
                continue
            round_, allowed = int(words[1]), int(words[2])
            if not allowed:
                target.leaked += 1
                target.last_leak, target.enforced = round_, None
            elif round_ > target.last_leak and target.enforced is None:
                target.enforced = time.monotonic()
