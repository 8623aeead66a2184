"""The contract of a network type.

A driver only describes. It holds no state and is made without arguments; the agent makes the ports
and flows that it asks for.
"""

from abc import ABC, abstractmethod
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, ClassVar

from portwright.registry import Registry

if TYPE_CHECKING:
    from .settings import UplinkSettings


class IdField(Enum):
    """The header field that holds a network's `provider:segmentation_id` on the wire."""

    NONE = auto()
    VLAN_TAG = auto()
    TUNNEL_KEY = auto()


class TypeDriver:
    """A network type. Unless it is a tunnel, it crosses the bridge of a physical network."""

    id_field: ClassVar[IdField] = IdField.NONE
    # Segmentation ids run from 1 to this. A type that has none leaves it at 0.
    highest_id: ClassVar[int] = 0


class TunnelDriver(TypeDriver, ABC):
    """A network type that Open vSwitch wraps in IP packets for other hosts.

    One port of the integration bridge serves every peer and network of the type.
    """

    id_field = IdField.TUNNEL_KEY
    # The bytes between the outer and the inner IP header: UDP, the tunnel's own, and Ethernet.
    overhead: ClassVar[int] = 30

    @abstractmethod
    def interface(self, settings: "UplinkSettings") -> tuple[str, dict[str, str]]:
        """That port's interface type, and its options beyond those that all tunnels have."""


_DRIVERS = Registry("portwright.network_types", TypeDriver, "network type")


def type_names() -> list[str]:
    """Every `provider:network_type` that a network may have."""
    return ["local", *_DRIVERS.names()]


@cache
def type_driver(name: str) -> TypeDriver:
    """Raises `LookupError`, with the cause, if no usable driver has this name."""
    return _DRIVERS.load(name)()


def is_tunnelled(name: str) -> bool:
    """Whether a network of this type is carried in tunnels. An unusable type is not."""
    try:
        return name != "local" and isinstance(type_driver(name), TunnelDriver)
    except LookupError:
        return False
