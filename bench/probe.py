"""The stopwatch: it repeats a VM's first packets until they get through."""

import select
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from bench.workload import PEER, Workload
from portwright.testing import Sandbox, Wire, frames

_TIMEOUT = 120.0
_SHORTEST_PAUSE = 0.001
# Pauses grow with the time gone by, so that probing takes little CPU from a slow contender.
_PAUSE_FRACTION = 0.01
_TIMED_RULES = 8
_CHECKED_RULES = 200

_PROTOCOL, _TCP, _UDP = 23, 6, 17
_DHCP_SERVER, _DHCP_CLIENT = 67, 68


class Times(NamedTuple):
    """Seconds until the last port had a DHCP offer, and until it had its rules."""

    dhcp: float
    rules: float


class _Vm:
    """The probes of one port that have yet to get through."""

    def __init__(self, wire: Wire, workload: Workload, number: int) -> None:
        endpoint = workload.ports[number].endpoint
        self.wire = wire
        self.discover: bytes | None = frames.dhcp_discover(endpoint)
        self.offer = frames.dhcp_offer(PEER.endpoint, endpoint)
        self.mac = self.offer[:6]
        rules = workload.spread(_TIMED_RULES)
        self.syns = {rule.port: frames.tcp(rule.client, endpoint, rule.port) for rule in rules}
        self._last = rules[0].port

    def send(self, peer: Wire) -> None:
        if self.discover:
            self.wire.send(self.discover)
        # The other rules are tried once the last one works, in case they load in another order.
        for syn in [self.syns[self._last]] if self._last in self.syns else self.syns.values():
            peer.send(syn)

    def receive(self, peer: Wire) -> None:
        for frame in self.wire.drain():
            if _port(frame, _UDP) == _DHCP_CLIENT:
                self.discover = None
            elif self.syns.pop(port := _port(frame, _TCP), None) and port == self._last:
                self.send(peer)


class Stopwatch:
    def __init__(
        self, workload: Workload, wires: Sequence[Wire], peer: Wire, *, serve_dhcp: bool
    ) -> None:
        self._vms = {wire.fileno(): _Vm(wire, workload, n) for n, wire in enumerate(wires)}
        self._offers = {vm.mac: vm.offer for vm in self._vms.values()} if serve_dhcp else {}
        self._peer = peer
        self._readable = select.poll()
        for wire in (peer, *wires):
            self._readable.register(wire, select.POLLIN)

    def time(self, trigger: Callable[[], object]) -> Times:
        """Start the clock, pull the trigger in the background, and probe until all gets through."""
        with ThreadPoolExecutor(1) as background:
            background.submit(int).result()  # starts the thread off the clock
            start = time.perf_counter()
            triggered = background.submit(trigger)
            try:
                return self._probe(start)
            finally:
                triggered.result()

    def _probe(self, start: float) -> Times:
        vms = self._vms.values()
        dhcp = rules = due = 0.0
        while not (dhcp and rules):
            now = time.perf_counter() - start
            if now > _TIMEOUT:
                raise TimeoutError(f"no {'rule' if dhcp else 'DHCP'} worked in {_TIMEOUT:g} s")
            if now >= due:
                for vm in vms:
                    vm.send(self._peer)
                due = now + max(_SHORTEST_PAUSE * len(vms), now * _PAUSE_FRACTION)
            self._receive(due - now)
            now = time.perf_counter() - start
            dhcp = dhcp or (0.0 if any(vm.discover for vm in vms) else now)
            rules = rules or (0.0 if any(vm.syns for vm in vms) else now)
        return Times(dhcp, rules)

    def _receive(self, timeout: float) -> None:
        for descriptor, _ in self._readable.poll(timeout * 1000):
            if vm := self._vms.get(descriptor):
                vm.receive(self._peer)
                continue
            for frame in self._peer.drain():
                if _port(frame, _UDP) == _DHCP_SERVER and (offer := self._offers.get(frame[6:12])):
                    self._peer.send(offer)


def check_filtering(box: Sandbox, workload: Workload, wires: Sequence[Wire], peer: Wire) -> None:
    """A time counts only if the contender filters: its rules pass, and their near misses do not."""
    box.settle()
    rules = workload.spread(_CHECKED_RULES)
    for port, wire in zip(workload.ports, wires, strict=True):
        for miss, expected in ((0, {wire}), (1, set())):
            probes = [
                (peer, frames.tcp(r.client, port.endpoint, r.port + miss, 999)) for r in rules
            ]
            if any(seen != expected for seen in box.delivered_each(probes, wires)):
                raise RuntimeError(f"{port.id} {'passes too much' if miss else 'lacks rules'}")


def _port(frame: bytes, protocol: int) -> int:
    """The destination port of an IPv4 packet of that protocol, else 0."""
    is_wanted = frame[12:14] == b"\x08\x00" and frame[_PROTOCOL] == protocol
    return int.from_bytes(frame[36:38]) if is_wanted else 0
