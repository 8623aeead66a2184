"""What functions are told, and what they may answer."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from msgspec import Struct

from portwright.model import Network, Port, QosRule
from portwright.policy import (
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
