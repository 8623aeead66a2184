"""Telling who received a frame, without waiting for one that may never come.

The userspace datapath reads a frame, runs it through the tables and sends it on, all in the thread
that also answers control commands. So once the switch's socket on the sending port is empty and a
later command has been answered, the frame is wherever it will ever be.

The kernel's datapath handles a frame within the sender's call, or wakes one of the switch's handler
threads, which may wake another. So there it is done once all of them have slept at one moment.
"""

import select
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from portwright.testing.switch import SwitchDaemons
from portwright.testing.tools import SandboxError, wait_until
from portwright.testing.wire import Wire

Frames = bytes | Sequence[bytes]

BURST = 48
"""Full-sized frames that surely fit the switch's socket buffer."""

_VLAN_TAGS = (b"\x81\x00", b"\x88\xa8")
_IPV4, _IPV6 = b"\x08\x00", b"\x86\xdd"
_CHECKSUM_AT = {6: 16, 17: 6, 33: 6, 58: 2, 136: 6}
"""Where each protocol keeps a checksum that covers the IP addresses."""
_BACKLOG_COLUMN = 11


def flush(switch: SwitchDaemons, sender: Wire) -> None:
    """Return once all that `sender` has sent is dropped or delivered."""
    _wait_for_kernel()
    wait_until_read(switch, sender)
    if not switch.in_kernel:
        switch.appctl("version")
    _wait_for_kernel()


def wait_until_read(switch: SwitchDaemons, sender: Wire) -> None:
    if switch.in_kernel:
        wait_until(lambda: _handlers_sleep(switch), "the switch to handle the kernel's misses")
    else:
        wait_until(lambda: not _is_queued(switch, sender), f"the switch to read from {sender}")


def _handlers_sleep(switch: SwitchDaemons) -> bool:
    """Whether each waits for work, and has not run between two looks at them all."""
    try:
        threads = Path(f"/proc/{switch.pid}/task").iterdir()
        handlers = [path for path in threads if (path / "comm").read_bytes().startswith(b"handler")]
        before = [(path / "schedstat").read_bytes() for path in handlers]
        asleep = all(b"poll" in (path / "wchan").read_bytes() for path in handlers)
        return asleep and before == [(path / "schedstat").read_bytes() for path in handlers]
    except OSError:
        return not Path(f"/proc/{switch.pid}").exists()


def _is_queued(switch: SwitchDaemons, sender: Wire) -> bool:
    try:
        table = Path(f"/proc/{switch.pid}/net/packet").read_text()
    except OSError:
        return False  # the switch is down, and its queues went with it
    index = str(sender.index)
    rows = (line.split() for line in table.splitlines() if index in line)
    return any(row[4] == index and row[6] != "0" for row in rows)


def _wait_for_kernel() -> None:
    """A veth normally delivers within the sender's call, but a busy kernel may put that off."""
    if busy := _busy_processors():

        def all_seen_idle() -> bool:
            busy.intersection_update(_busy_processors())
            return not busy

        wait_until(all_seen_idle, "the kernel to deliver its backlog")


def _busy_processors() -> set[int]:
    try:
        lines = Path("/proc/net/softnet_stat").read_text().splitlines()
    except FileNotFoundError:
        return set()
    backlogs = (line.split()[_BACKLOG_COLUMN:][:1] for line in lines)
    return {number for number, backlog in enumerate(backlogs) if backlog and int(backlog[0], 16)}


class Prober:
    """Sends frames and collects what a fixed set of wires receives.

    `follow(sender)` must return once all that the sender has sent is dropped or delivered.
    """

    def __init__(self, follow: Callable[[Wire], None], among: Iterable[Wire]) -> None:
        self._follow = follow
        self._wires = {wire.fileno(): wire for wire in among}
        self._readable = select.poll()
        for descriptor in self._wires:
            self._readable.register(descriptor, select.POLLIN)

    def exchange(self, sender: Wire, frames: Frames) -> dict[Wire, list[bytes]]:
        self._collect()
        received: dict[Wire, list[bytes]] = {}
        frames = _listed(frames)
        # In the kernel, a frame that hits the cache overtakes one that missed it.
        burst = 1 if sender.switch.in_kernel else BURST
        for start in range(0, len(frames), burst):
            for frame in frames[start : start + burst]:
                sender.send(frame)
            self._follow(sender)
            for wire, arrivals in self._collect().items():
                received.setdefault(wire, []).extend(arrivals)
        return received

    def delivered(self, probes: Iterable[tuple[Wire, Frames]]) -> list[set[Wire]]:
        receivers: list[set[Wire]] = []
        for sender, frames, by_identity in _rounds(probes, receivers):
            for wire, arrivals in self.exchange(sender, frames).items():
                for identity in map(_identity, arrivals):
                    if (found := by_identity.get(identity)) is None:
                        found = _receivers_of_translated(identity, by_identity)
                    found.add(wire)
        return receivers

    def _collect(self) -> dict[Wire, list[bytes]]:
        ready = (self._wires[descriptor] for descriptor, _ in self._readable.poll(0))
        return {wire: wire.drain() for wire in ready}


def _rounds(
    probes: Iterable[tuple[Wire, Frames]], receivers: list[set[Wire]]
) -> Iterator[tuple[Wire, list[bytes], dict[bytes, set[Wire]]]]:
    """Group the probes that can fly together, adding a set for each to `receivers`.

    A round has one sender, which keeps the probes in order, and no two probes that look alike.
    """
    current: Wire | None = None
    frames: list[bytes] = []
    by_identity: dict[bytes, set[Wire]] = {}
    for sender, probe in probes:
        identities = set(map(_identity, _listed(probe)))
        if sender is not current or len(frames) >= BURST or by_identity.keys() & identities:
            if current:
                yield current, frames, by_identity
            current, frames, by_identity = sender, [], {}
        receivers.append(set())
        frames += _listed(probe)
        by_identity |= dict.fromkeys(identities, receivers[-1])
    if current:
        yield current, frames, by_identity


def _listed(frames: Frames) -> Sequence[bytes]:
    return [frames] if isinstance(frames, bytes) else frames


def _identity(frame: bytes) -> bytes:
    """A frame without what changes in transit: MACs, VLAN tags, DSCP, TTL and padding."""
    rest = frame[12:]
    while rest[:2] in _VLAN_TAGS:
        rest = rest[4:]
    if rest[:2] == _IPV4:
        rest = rest[:3] + rest[4:10] + rest[11:12] + rest[14:]
    elif rest[:2] == _IPV6:
        rest = rest[:2] + rest[6:9] + rest[10:]
    return rest.rstrip(b"\0")


def _untranslated(identity: bytes) -> bytes:
    """An identity without what NAT changes: the IP addresses, and the checksum over them."""
    padded = identity.ljust(40, b"\0")
    if identity[:2] == _IPV4:
        head, payload = padded[:10], padded[18:]
    elif identity[:2] == _IPV6:
        head, payload = padded[:5], padded[37:]
    else:
        return identity
    if at := _CHECKSUM_AT.get(head[-1]):
        payload = payload[:at] + payload[at + 2 :]
    return head + payload.rstrip(b"\0")


def _receivers_of_translated(arrival: bytes, by_identity: dict[bytes, set[Wire]]) -> set[Wire]:
    """The receivers of the probe that became `arrival`. Other traffic gets a set of its own."""
    shape = _untranslated(arrival)
    alike = {id(to): to for sent, to in by_identity.items() if _untranslated(sent) == shape}
    if len(alike) > 1:
        raise SandboxError(
            "a packet arrived with other IP addresses, and could be any of "
            f"{len(alike)} probes: give them different payloads, or send them one at a time"
        )
    return next(iter(alike.values()), set())
