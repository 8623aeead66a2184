"""What one port does for the chains that pass it, whether they come from files or from Neutron.

Packets carry no header that names their chain. Each port on the way classifies them again, and
gives them the MAC of the next appliance.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from hashlib import blake2b
from itertools import combinations, islice
from math import log

from msgspec import Struct
from msgspec.structs import replace

from .traffic import Traffic

BUCKET_BITS = 7
# A port's flows reach the switch in one bundle, for which other ports wait.
MAX_MATCHES = 2000
_MAX_COMPARED = 200


class Appliance(Struct, frozen=True):
    """A port pair, as the hop before it sees it."""

    name: str
    # The MAC on which it takes this direction's packets, and that of its other port.
    mac: str
    other_mac: str
    weight: int = 1
    # It can only be on this host, so it is down if forwarding does not know its MAC.
    here: bool = False
    # Its host's tunnel address, for when forwarding has not learned its MAC.
    vtep: str | None = None


class Hop(Struct, frozen=True):
    """What becomes of one classifier's packets when a port sends them."""

    chain: str
    reverse: bool
    traffic: Traffic
    # One of these gets each packet. After the last group there are none.
    appliances: tuple[Appliance, ...] = ()
    by_connection: bool = True
    # On an appliance's port, the MAC to which the packets were sent. `None` at the chain's start.
    arrived_at: str | None = None
    # The MAC of the port at the chain's far end, if the last appliance can reach it directly.
    receiver_mac: str | None = None
    # Why the chain cannot carry the packets, which are then dropped.
    fault: str | None = None

    @property
    def path(self) -> str:
        return f"port chain {self.chain}{' (reverse)' * self.reverse}"


class Hops(Struct, frozen=True):
    """A port's hops. The first that matches a packet takes it."""

    hops: tuple[Hop, ...]
    # The MPLS labels that stock hosts put on the chained packets that they send to this port.
    labels: tuple[int, ...] = ()


def arrange(hops: Iterable[Hop], warn: Callable[[str], None]) -> tuple[Hop, ...]:
    """Puts a port's hops in order, and within the limit of flows.

    Every port ranks the chains alike. So a packet can only move to an earlier chain, and
    classifiers that overlap cannot send it in a circle.
    """
    ordered = sorted(hops, key=lambda hop: (hop.chain, hop.reverse))
    for first, second in combinations(ordered[:_MAX_COMPARED], 2):
        if first.path != second.path and first.traffic.overlaps(second.traffic):
            warn(f"{first.path} takes packets that {second.path} matches too")
    room = MAX_MATCHES
    for index, hop in enumerate(ordered):
        if hop.fault is not None:
            warn(f"{hop.path} drops its packets: {hop.fault}")
        needed = sum(1 for _ in islice(hop.traffic.matches(), room + 1))
        if needed <= room:
            room -= needed
        elif (wider := hop.traffic.on_any_port()) != hop.traffic:
            ordered[index] = replace(hop, traffic=wider)
            warn(
                f"{hop.path} matches every TCP, UDP or SCTP port: "
                f"the classifiers here need more than {MAX_MATCHES:,} flows"
            )
    return tuple(ordered)


@lru_cache(maxsize=256)
def share_buckets(appliances: tuple[Appliance, ...]) -> tuple[Appliance, ...]:
    """The appliance for each value of a packet's hash, by weighted rendezvous hashing.

    The result does not depend on the host, the direction or the order of the appliances. One that
    comes or goes moves only its own share, so the others keep their connections.
    """

    def score(bucket: int, appliance: Appliance) -> float:
        key = f"{bucket} {' '.join(sorted((appliance.mac, appliance.other_mac)))}"
        draw = int.from_bytes(blake2b(key.encode(), digest_size=6).digest())
        return -appliance.weight / log((draw + 0.5) / (1 << 48))

    return tuple(
        max(appliances, key=lambda appliance: score(bucket, appliance))
        for bucket in range(1 << BUCKET_BITS)
    )
