"""What the agent gives the flow manager: batches of the things that own flows."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec import Struct

from portwright.model import Network
from portwright.network_types import IdField
from portwright.policy import (
    Clause,
    GroupSummary,
    Member,
)

from .events import BoundPort, RemotePort


class Attachment(Struct, frozen=True):
    """A bound port, with the OpenFlow number of its device.

    The manager fills in the rest for the stages. `flood_slot` is the port's place among the
    receivers of its network's floods. Its packets skip the `bypassed` functions, which have failed.
    """

    port: BoundPort
    ofport: int
    flood_slot: int = 0
    bypassed: frozenset[str] = frozenset()


class Uplink(Struct, frozen=True):
    """A way off this host: a physical network, or with `vtep` (an IP address), a tunnel peer."""

    name: str
    ofport: int
    vtep: int | None = None
    ip_version: int = 4


class Segment(Struct, frozen=True):
    """How a network crosses the uplinks on `ofport`. One in tunnels names its `flood_list`."""

    network: Network
    ofport: int
    id_field: IdField
    flood_list: Hashable = None


class FloodBucket(Struct, frozen=True):
    """Some of the tunnel peers of a flood list: those whose addresses fall in one bucket."""

    flood_list: Hashable
    number: int
    ofport: int
    vteps: tuple[int, ...]
    ip_version: int


class Tunnel(Struct, frozen=True):
    """The tunnel port that carries what `CopyToPeer` sends, and the list of all its peers."""

    ofport: int
    flood_list: Hashable


class FeaturePort(Struct, frozen=True):
    """A feature's `SwitchPort`, once the switch has numbered it."""

    name: str
    ofport: int


def switch_port_label(name: str) -> Hashable:
    return "switch port", name


class Item(Struct, frozen=True, gc=False):
    """One member of a feature's large set. Only that feature's `functions` are asked about it."""

    feature: str
    functions: frozenset[str]
    value: Hashable


# An owner of flows that is known by its value alone, so it comes and goes but never changes.
ValueOwner: TypeAlias = (
    Clause | Member | Item | RemotePort | Uplink | Segment | FloodBucket | Tunnel | FeaturePort
)


@dataclass(slots=True)
class Batch:
    """Changes that reach the switch together. `None` takes something away."""

    ports: dict[str, Attachment | None] = field(default_factory=dict)
    groups: dict[str, GroupSummary | None] = field(default_factory=dict)
    add: list[ValueOwner] = field(default_factory=list)
    remove: list[ValueOwner] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.ports or self.groups or self.add or self.remove)

    def replace(self, old: ValueOwner | None, new: ValueOwner | None) -> None:
        if old != new:
            self.remove.extend(filter(None, [old]))
            self.add.extend(filter(None, [new]))
