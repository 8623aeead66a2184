"""Who receives a network's floods, and which of them need a request for one address.

Each port has a flood slot: a chunk, and a place in it. A port whose ARP is checked can answer only
for its own addresses, so a request for one of those goes to just the ports that may hold it.
"""

from collections import Counter
from collections.abc import Hashable, Iterator

from portwright.pipeline.events import BoundPort
from portwright.pipeline.stages import CHUNK
from portwright.pipeline.stages.local_delivery import Flood, Holders
from portwright.policy import Prefix
from portwright.policy.prefixes import WIDTH

from .ids import Allocation, IdAllocator

_SLOTS = 0x10000
# If more ports than this may hold an address, requests for it are flooded.
_MOST_HOLDERS = 32

# A network and an address. With `None`, it stands for all of the network's addresses.
_Target = tuple[str, Prefix | None]


class Floods:
    """The flood slots of the plugged ports, by network and by address."""

    def __init__(self, allocator: IdAllocator) -> None:
        self._allocator = allocator
        self._slots: dict[str, tuple[Allocation, int]] = {}
        self._chunks: dict[str, Counter[int]] = {}
        # A port's slot, or None if it gets the request anyway, as one that may hold any address.
        self._holders: dict[_Target, dict[str, int | None]] = {}
        self._changed: dict[_Target, None] = {}

    def slot(self, port_id: str) -> int:
        return self._slots[port_id][1]

    def has_ports(self, network: str) -> bool:
        return network in self._chunks

    def add(self, port: BoundPort) -> None:
        network = port.network.id
        _, slot = self._slots[port.id] = self._claim_slot(port)
        self._chunks.setdefault(network, Counter())[slot // CHUNK] += 1
        addresses = _addresses(port)
        for address in addresses:
            own = slot if address is None or None not in addresses else None
            self._holders.setdefault((network, address), {})[port.id] = own
        self._changed.update(((network, address), None) for address in (None, *addresses))

    def remove(self, port: BoundPort) -> None:
        network, addresses = port.network.id, _addresses(port)
        allocation, slot = self._slots.pop(port.id)
        self._allocator.release(allocation)
        self._chunks[network] -= Counter([slot // CHUNK])
        if not self._chunks[network]:
            del self._chunks[network]
        for address in addresses:
            del self._holders[network, address][port.id]
            if not self._holders[network, address]:
                del self._holders[network, address]
        self._changed.update(((network, address), None) for address in (None, *addresses))

    def take_changes(self) -> Iterator[tuple[Hashable, Flood | Holders | None]]:
        """Each owner whose flows may have changed, with its name."""
        changed, self._changed = self._changed, {}
        for network, address in changed:
            holders = self._holders.get((network, address), {})
            slots = None
            if len(holders) <= _MOST_HOLDERS:
                slots = tuple(sorted(slot for slot in holders.values() if slot is not None))
            if address is None:
                chunks = tuple(sorted(self._chunks.get(network, ())))
                yield ("flood", network), Flood(network, chunks, slots) if chunks else None
            elif holders and slots is not None:
                yield ("holders", network, address), Holders(network, address, slots)
            else:
                yield ("holders", network, address), None

    def _claim_slot(self, port: BoundPort) -> tuple[Allocation, int]:
        """A port whose rules cost many lookups gets a whole chunk, counted from the last one."""
        heavy = port.policy.lookups.heavy
        name = f"seat:{'heavy:' * heavy}{port.network.id}"
        numbers = range(_SLOTS // CHUNK // 2 if heavy else _SLOTS)
        allocation = self._allocator.claim(self._allocator.pool(name, numbers, dense=True), port.id)
        return allocation, _SLOTS - CHUNK * (allocation.number + 1) if heavy else allocation.number


def _addresses(port: BoundPort) -> dict[Prefix | None, None]:
    """The port's single addresses, and `None` if it may hold others too.

    A trusted port could answer for anything, but routers and DHCP servers keep to their own.
    """
    prefixes = (source.prefix for source in port.policy.sources)
    found = dict.fromkeys(p if p.length == WIDTH[p.version] else None for p in prefixes)
    if not (port.policy.checks_link_layer or port.port.trusted):
        found[None] = None
    return found
