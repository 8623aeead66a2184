"""What functions are told, and what they may answer."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from msgspec import Struct

from portwright.model import Network, Port, QosRule
from portwright.network_types import IdField
from portwright.policy import (
    Clause,
    GroupOutline,
    Member,
    Packet,
    PortPolicy,
    ProviderRule,
    Verdict,
)

_Rule = TypeVar("_Rule", bound=QosRule)
_Data = TypeVar("_Data")


class BoundPort(Struct, frozen=True):
    """A port that is up and has its device on this host.

    `qos` holds the rules of its QoS policy, or else of its network's. `provider_rules` is `None`
    once the port is complete; until then, those rules stand in for its groups. `data` holds what
    each feature's `port_data` returned for the port.
    """

    port: Port
    network: Network
    policy: PortPolicy
    qos: tuple[QosRule, ...] = ()
    provider_rules: tuple[ProviderRule, ...] | None = None
    data: tuple[object, ...] = ()

    @property
    def id(self) -> str:
        return self.port.id

    def data_of(self, kind: type[_Data]) -> _Data | None:
        """The value of this type that a feature has attached to the port, if there is one."""
        return next((value for value in self.data if isinstance(value, kind)), None)

    def qos_rules(self, kind: type[_Rule]) -> list[_Rule]:
        return [rule for rule in self.qos if isinstance(rule, kind)]


class Plugged(Struct, frozen=True):
    port: BoundPort
    ofport: int


class RemotePort(Struct, frozen=True):
    """A MAC that stands behind another host's tunnel endpoint, `vtep`."""

    network: str
    mac: str
    ips: tuple[str, ...]
    vtep: str

    @property
    def uplink(self) -> Hashable:
        """The `DESTINATION` that leads there."""
        return uplink_label(self.vtep)


def uplink_label(name: str) -> Hashable:
    """A physical network's or a tunnel peer's name among the ports, which no port's id equals."""
    return "uplink", name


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


# What is known by its value alone, and so is added or removed but never changed.
Piece: TypeAlias = (
    Clause | Member | Item | RemotePort | Uplink | Segment | FloodBucket | Tunnel | FeaturePort
)


@dataclass(slots=True)
class Batch:
    """Changes that reach the switch together. `None` takes something away."""

    ports: dict[str, Plugged | None] = field(default_factory=dict)
    groups: dict[str, GroupOutline | None] = field(default_factory=dict)
    add: list[Piece] = field(default_factory=list)
    remove: list[Piece] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.ports or self.groups or self.add or self.remove)

    def replace(self, old: Piece | None, new: Piece | None) -> None:
        if old != new:
            self.remove.extend(filter(None, [old]))
            self.add.extend(filter(None, [new]))

    def in_parts(self, size: int) -> Iterator["Batch"]:
        """The same, for a manager to take bit by bit. The parts still make one bundle."""
        yield Batch(groups=self.groups, remove=self.remove)
        for start in range(0, len(self.add), size):
            yield Batch(add=self.add[start : start + size])
        yield Batch(ports=self.ports)


class PacketEvent(Struct, frozen=True):
    """A packet that one of the function's flows sent to the agent.

    `dropped_by` names the function that dropped it, if it comes from a `Drops` table. `explain`
    gives the port's policy's verdict on a packet, and `explain_group` the verdict if the port had
    only one of its groups.
    """

    topic: str
    frame: bytes
    port: BoundPort
    dropped_by: str | None
    explain: Callable[[Packet], Verdict]
    explain_group: Callable[[Packet, str], Verdict] | None = None


class Answer(Struct, frozen=True):
    """A frame for the event's port. It passes that port's ingress functions like any other."""

    frame: bytes


class Record(Struct, frozen=True):
    """A line for the agent's log."""

    message: str
    fields: dict[str, str | int | None] = {}
