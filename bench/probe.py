"""The stopwatch: it repeats packets until they get through, or until they no longer do."""

import itertools
import select
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from bench.workload import PEER, Workload
from portwright.testing import Sandbox, Wire, frames

Trigger = Callable[[], object]
Wires = Mapping[str, Wire]
"""Devices by the id of their port, the peer's among them."""

_TIMEOUT = 300.0
_SHORTEST_PAUSE = 0.001
# Pauses grow with the time gone by, so that probing takes little CPU from a slow contender.
_PAUSE_FRACTION = 0.01
_FAN_OUT = 8
_DROPS_IN_A_ROW = 8
_SWITCH_TIME = 0.0001  # allowed for each probe under way, before one is taken for lost
_TIMED_RULES, _CHECKED_RULES = 8, 200
_TIMING_PORT, _CHECKING_PORT = 40_000, 999

_PROTOCOL, _TCP, _UDP = 23, 6, 17
_DHCP_SERVER, _DHCP_CLIENT = 67, 68

# Each attempt of `time_change` is a new connection, also from one call to the next.
_source_ports = itertools.cycle(range(1024, _TIMING_PORT))


class NotFiltering(RuntimeError):
    """A contender passed what it should drop, or dropped what it should pass."""


@dataclass
class _Probe:
    sender: Wire
    frame: bytes
    sent: float = float("-inf")


class Goal:
    """Probes that have yet to get through, each under the wire and port where it should arrive.

    They take turns, one in each pause, and each arrival releases several more. So waiting costs the
    same for any number of ports, and a burst follows as soon as the switch is ready.
    """

    def __init__(self, probes: Mapping[tuple[Wire, int], _Probe]) -> None:
        self.pending = OrderedDict(probes)
        self.answers: dict[bytes, bytes] = {}
        """What the peer replies to a DHCP discover, by the client's MAC."""
        self.seconds = 0.0

    def send_next(self, now: float, unless_within: float = 0) -> None:
        for key, probe in itertools.islice(self.pending.items(), 1):
            if now - probe.sent >= unless_within:
                probe.sender.send(probe.frame)
                probe.sent = now
                self.pending.move_to_end(key)
                return

    def arrived(self, wire: Wire, port: int, now: float) -> None:
        if self.pending.pop((wire, port), None):
            self.seconds = now
            for _ in range(_FAN_OUT):
                self.send_next(now, _SWITCH_TIME * len(self.pending))


def dhcp_goal(workload: Workload, wires: Wires, *, peer_answers: bool) -> Goal:
    """Every port has an offer, in answer to a discover that it sent."""
    goal = Goal({})
    for port in workload.ports:
        wire = wires[port.id]
        goal.pending[wire, _DHCP_CLIENT] = _Probe(wire, frames.dhcp_discover(port.endpoint))
        if peer_answers:
            offer = frames.dhcp_offer(PEER.endpoint, port.endpoint)
            goal.answers[offer[:6]] = offer
    return goal


def rules_goal(workload: Workload, wires: Wires) -> Goal:
    """Every port has received a SYN for its last rule, and for others spread over its group."""
    count = max(2, _TIMED_RULES // workload.port_count)
    return Goal(
        {
            (wires[port.id], rule.high): _Probe(wires[PEER.id], rule.hit(port, _TIMING_PORT))
            for group in workload.groups
            for port in group.ports
            for rule in group.spread(count)
        }
    )


def time_goals(trigger: Trigger, peer: Wire, *goals: Goal) -> list[float]:
    """Milliseconds from pulling the trigger until each goal is reached."""
    answers = {mac: offer for goal in goals for mac, offer in goal.answers.items()}
    inbox = _Inbox([peer, *(wire for goal in goals for wire, _ in goal.pending)])
    due = 0.0
    with _clock(trigger) as clock:
        while any(goal.pending for goal in goals):
            if (now := clock()) >= due:
                for goal in goals:
                    goal.send_next(now)
                due = now + _pause(now)
            for wire, frame in inbox.receive(due - now):
                port = _port(frame, _TCP) or _port(frame, _UDP)
                if wire is peer and port == _DHCP_SERVER and frame[6:12] in answers:
                    peer.send(answers[frame[6:12]])
                for goal in goals:
                    goal.arrived(wire, port, clock())
    return [goal.seconds * 1000 for goal in goals]


def time_change(
    trigger: Trigger,
    sender: Wire,
    receiver: Wire,
    subject: Callable[[int], bytes],
    control: Callable[[int], bytes],
    *,
    passes: bool,
) -> float:
    """Milliseconds from pulling the trigger until new connections pass, or until they do not.

    `subject` and `control` make a SYN from a source port. Each attempt sends both, and the control
    always passes. The subject is dropped from the first of a run of controls that come alone: a
    single one may have lost its subject to a full queue.
    """
    inbox = _Inbox([receiver])
    control_port = _port(control(1), _TCP)
    subjects: set[bytes] = set()
    alone: list[float] = []
    due = 0.0
    with _clock(trigger) as clock:
        while True:
            if (now := clock()) >= due:
                source_port = next(_source_ports)
                sender.send(subject(source_port))
                sender.send(control(source_port))
                due = now + _pause(now)
            for _, frame in inbox.receive(due - now):
                port, attempt = _port(frame, _TCP), frame[34:36]
                if port == control_port:
                    if attempt not in subjects:
                        alone.append(clock())
                elif port and passes:
                    return clock() * 1000
                elif port:
                    subjects.add(attempt)
                    alone.clear()
            if not passes and len(alone) >= _DROPS_IN_A_ROW:
                return alone[0] * 1000


def seconds(*steps: Trigger) -> float:
    """How long some calls take, for work that no packet can show."""
    start = time.perf_counter()
    for step in steps:
        step()
    return time.perf_counter() - start


def check_filtering(box: Sandbox, workload: Workload, wires: Wires) -> None:
    """A time counts only if the contender filters: its rules pass, and their near misses do not."""
    count = max(2, _CHECKED_RULES // workload.port_count)
    cases = [(p, r) for group in workload.groups for p in group.ports for r in group.spread(count)]
    hits = [(wires[port.id], rule.hit(port, _CHECKING_PORT)) for port, rule in cases]
    misses = [(wires[port.id], rule.near_miss(port, _CHECKING_PORT)) for port, rule in cases]
    check_verdicts(box, wires[PEER.id], hits, passes=True)
    check_verdicts(box, wires[PEER.id], misses, passes=False)


def check_verdicts(
    box: Sandbox, sender: Wire, cases: Sequence[tuple[Wire, bytes]], *, passes: bool
) -> None:
    """Each frame must reach its wire and no other, or else none at all."""
    box.settle()
    probes = [(sender, frame) for _, frame in cases]
    receivers = box.delivered_each(probes, {wire for wire, _ in cases})
    for (wire, _), seen in zip(cases, receivers, strict=True):
        if seen != ({wire} if passes else set()):
            raise NotFiltering(f"{wire.port_id} {'lacks rules' if passes else 'passes too much'}")


class _Inbox:
    """What some wires receive from now on."""

    def __init__(self, wires: Sequence[Wire]) -> None:
        self._wires = {wire.fileno(): wire for wire in wires}
        self._readable = select.poll()
        for wire in self._wires.values():
            wire.drain()
            self._readable.register(wire, select.POLLIN)

    def receive(self, timeout: float) -> Iterator[tuple[Wire, bytes]]:
        for descriptor, _ in self._readable.poll(timeout * 1000):
            wire = self._wires[descriptor]
            yield from ((wire, frame) for frame in wire.drain())


@contextmanager
def _clock(trigger: Trigger) -> Iterator[Callable[[], float]]:
    """Starts a clock and pulls the trigger in the background. Reading it raises on a failure."""

    def read() -> float:
        if triggered.done():
            triggered.result()
        if (seconds := time.perf_counter() - start) > _TIMEOUT:
            raise TimeoutError(f"the probes saw no change in {_TIMEOUT:g} s")
        return seconds

    with ThreadPoolExecutor(1) as background:
        background.submit(int).result()  # starts the thread off the clock
        start = time.perf_counter()
        triggered = background.submit(trigger)
        yield read
        triggered.result()


def _pause(now: float) -> float:
    return max(_SHORTEST_PAUSE, now * _PAUSE_FRACTION)


def _port(frame: bytes, protocol: int) -> int:
    """The destination port of an IPv4 packet of that protocol, else 0."""
    is_wanted = frame[12:14] == b"\x08\x00" and frame[_PROTOCOL] == protocol
    return int.from_bytes(frame[36:38]) if is_wanted else 0
