"""The contract of a mechanism driver: a host, a port and its network in, a binding out."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from portwright.model import Network, Port

from .details import DeviceName, MacvtapMode


class BindingSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[binding]` section. The mappings are keyed by physical network.

    Open vSwitch comes last because it needs no settings: the others bind only what they are given.
    """

    drivers: tuple[str, ...] = ("sriov", "macvtap", "linuxbridge", "ovs")
    allow_unfiltered: bool = False
    vhostuser_dir: Annotated[str, Meta(pattern="^/")] | None = None
    vhostuser_mode: Literal["server", "client"] = "server"
    sriov_networks: tuple[str, ...] = ()
    macvtap_interfaces: dict[str, DeviceName] = {}
    macvtap_mode: MacvtapMode = "bridge"
    linux_bridges: dict[str, DeviceName] = {}
    options: dict[str, dict[str, Any]] = {}


class Host(Struct, frozen=True):
    """What a driver may know of the host. `settings.options[name]` is a third party's own."""

    settings: BindingSettings = BindingSettings()
    bridge: str = "br-int"
    datapath: str = "system"


class Binding(Struct, frozen=True):
    """How a port is to be plugged on this host: Neutron's `vif_type` and `vif_details`.

    `driver` is filled in for the driver. It stays None if the port brought its own binding.
    """

    vif_type: str
    vif_details: dict[str, Any]
    driver: str | None = None


class Declined(Exception):
    """A driver does not bind this port. The message says why, to an operator."""


class Driver(ABC):
    """A mechanism driver, which chooses a port's binding.

    Offered under the entry point group `portwright.drivers`. It must not do I/O.
    """

    vnic_types: tuple[str, ...] = ("normal",)

    def __init__(self, host: Host) -> None:
        self.host = host

    @abstractmethod
    def bind(self, port: Port, network: Network) -> Binding:
        """Binds a port of one of `vnic_types`, or raises Declined."""
