"""What parts offer and take. An endpoint describes a thing that need not exist yet."""

from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """The thing at which two parts meet, such as a tap or a socket.

    `maker` is who brings it into being. Parts match on an endpoint's exact class.
    """

    noun: ClassVar[str] = "an endpoint of its own kind"
    maker: Literal["transport", "edge", "hypervisor"] = "transport"

    @property
    def identity(self) -> str:
        """What no two ports can share."""
        raise NotImplementedError


@dataclass(frozen=True)
class NetDevice(Endpoint):
    """A Linux net device.

    `bridge` is the Linux bridge that it is a port of.
    """

    noun = "a net device"
    name: str
    bridge: str | None = None

    @property
    def identity(self) -> str:
        return f"device {self.name}"


@dataclass(frozen=True)
class Lower:
    """The device under a macvtap, and the character device by which the macvtap is opened."""

    name: str
    mode: str
    node: str
    vlan: int | str | None = None


@dataclass(frozen=True)
class TapDevice(NetDevice):
    """A net device that a hypervisor can open. `ahead`: it must exist before the guest starts."""

    noun = "a tap"
    vhost: bool = False
    ahead: bool = False
    lower: Lower | None = None


@dataclass(frozen=True)
class Socket(Endpoint):
    """A vhost-user socket. `mode` is the hypervisor's role, and `name` the port's on a switch."""

    noun = "a socket"
    path: str
    mode: Literal["server", "client"]
    name: str

    @property
    def identity(self) -> str:
        return f"socket {self.path}"


@dataclass(frozen=True)
class PciFunction(Endpoint):
    """A virtual function, and the VLAN that its NIC is to put it on."""

    noun = "a PCI function"
    address: str
    vlan: int | str | None = None

    @property
    def identity(self) -> str:
        return f"PCI function {self.address}"


@dataclass(frozen=True)
class CharDevice(Endpoint):
    """A vhost-vdpa device node."""

    noun = "a character device"
    path: str

    @property
    def identity(self) -> str:
        return f"device {self.path}"
