"""What is known of other hosts: tunnel peers, flood lists and remote ports. No I/O.

Each entry is handled by itself, so one more costs the same however many there are.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TypeAlias, TypeVar

from msgspec import Struct

from portwright.pipeline.batch import Batch, FloodBucket, ValueOwner
from portwright.pipeline.events import RemotePort
from portwright.pipeline.stages import FLOOD_BUCKETS

from .pending_flows import PendingFlows

_Key = TypeVar("_Key", bound=Hashable)

# OVS cuts a packet's actions off at 64 kB, which is 780 tunnel headers over IPv4 and 630 over IPv6.
MAX_FLOOD = {4: 750, 6: 600}
# Tunnels take their turns in the deferred queue as if they were one more project.
_PROJECT = "(tunnels)"
# The flows of a remote port with one address: one to forward, and two to answer ARP.
_FLOWS_EACH = 3


class Peer(Struct, frozen=True, array_like=True, tag="peer", gc=False):
    """Another host's end of the tunnels of one type."""

    network_type: str
    vtep: str


class FdbEntry(Struct, frozen=True, array_like=True, tag="fdb", gc=False):
    """One address of a port on the host at `vtep`. With no `mac`, that host wants the network's
    floods."""

    network: str
    vtep: str
    mac: str = ""
    ip: str = ""


# What a source such as Neutron says of other hosts. The store keeps each in a row of its own.
TunnelEntry: TypeAlias = Peer | FdbEntry


def count(counter: Counter[_Key], key: _Key, step: int) -> bool:
    """Adds 1 or -1, keeping no zeros. Returns whether the key has just come or gone."""
    counter[key] += step
    if not counter[key]:
        del counter[key]
        return True
    return counter[key] == step


class PendingTunnelFlows(PendingFlows[ValueOwner]):
    """Peers or remote ports that wait in the deferred queue.

    All removals go before any addition, since a port's new flows would clash with its old ones.
    """

    def __init__(self, *, awaited: bool) -> None:
        super().__init__(_PROJECT)
        self._awaited = awaited

    @property
    def awaited(self) -> bool:
        return self._awaited

    def take_missing(
        self, batch: Batch, flows: float, only: Iterable[ValueOwner] | None = None
    ) -> int:
        removed = self.take_stale(batch, int(min(flows, len(self.stale))))
        if self.stale:
            return removed
        return _FLOWS_EACH * super().take_missing(batch, flows / _FLOWS_EACH, only)

    def _subject(self, item: ValueOwner) -> ValueOwner:
        return item


class RemotePorts:
    """One network's ports on other hosts. They reach the switch only while it is `active`.

    A MAC that is on two hosts is left to learning, and an address with two MACs to flooded ARP.
    """

    def __init__(self, network: str) -> None:
        self.backlog = PendingTunnelFlows(awaited=False)
        self._network = network
        self._active = False
        self._places: dict[str, Counter[tuple[str, str]]] = {}
        self._holders: dict[str, Counter[str]] = {}
        self._ports: dict[str, RemotePort] = {}

    def __bool__(self) -> bool:
        return bool(self._places or len(self.backlog))

    def count(self, vtep: str, mac: str, ip: str, step: int) -> None:
        places, holders = self._places.setdefault(mac, Counter()), Counter[str]()
        count(places, (vtep, ip), step)
        if not places:
            del self._places[mac]
        if ip:
            holders = self._holders.setdefault(ip, holders)
            count(holders, mac, step)
            if not holders:
                del self._holders[ip]
        # The address's other holder may have just become its only one, or ceased to be.
        for affected in {mac, *(holders if len(holders) <= 2 else ())}:
            self._refresh(affected)

    def set_active(self, active: bool) -> None:
        if active != self._active:
            self._active = active
            (self.backlog.want if active else self.backlog.unwant)(self._ports.values())

    def start_over(self) -> None:
        self.backlog = PendingTunnelFlows(awaited=False)
        self._active = False

    def _refresh(self, mac: str) -> None:
        old, places = self._ports.pop(mac, None), self._places.get(mac, ())
        if len(vteps := {vtep for vtep, _ in places}) == 1:
            ips = sorted(ip for _, ip in places if ip and len(self._holders[ip]) == 1)
            self._ports[mac] = RemotePort(self._network, mac, tuple(ips), vteps.pop())
        if self._active:
            self.backlog.unwant(list(filter(None, [old])))
            self.backlog.want(list(filter(None, [self._ports.get(mac)])))


class FloodList:
    """The peers that get a flood, by their addresses as numbers.

    They are spread over a fixed number of buckets with one flow each, so a peer that comes or goes
    rewrites only its own bucket.
    """

    def __init__(self, name: Hashable, ip_version: int) -> None:
        self.name = name
        self._ip_version = ip_version
        self._members: Counter[int] = Counter()
        self._buckets: dict[int, set[int]] = {}
        self._sent: dict[int, FloodBucket] = {}
        self._dirty: set[int] = set()
        self._ofport: int | None = None

    def __bool__(self) -> bool:
        return bool(self._members or self._sent)

    @property
    def overflows(self) -> bool:
        return len(self._members) > MAX_FLOOD[self._ip_version]

    def count(self, address: int, step: int) -> None:
        overflowed = self.overflows
        if count(self._members, address, step):
            number = address % FLOOD_BUCKETS
            self._buckets.setdefault(number, set()).symmetric_difference_update([address])
            self._dirty.update(self._buckets if overflowed or self.overflows else [number])

    def start_over(self) -> None:
        self._sent.clear()
        self._ofport = None

    def fill(self, batch: Batch, ofport: int | None) -> None:
        """Adds what has changed. With no `ofport`, the list leaves the switch."""
        dirty, self._dirty = self._dirty if ofport == self._ofport else set(self._buckets), set()
        self._ofport = ofport
        limit = MAX_FLOOD[self._ip_version]
        left_out = set(sorted(self._members)[limit:]) if dirty and self.overflows else set()
        for number in dirty:
            old, vteps = self._sent.pop(number, None), self._buckets[number] - left_out
            if vteps and ofport is not None:
                members = tuple(sorted(vteps))
                self._sent[number] = FloodBucket(
                    self.name, number, ofport, members, self._ip_version
                )
            batch.replace(old, self._sent.get(number))
