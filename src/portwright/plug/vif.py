"""All that a part is told: one bound port, and how its guest should see it."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from msgspec import Struct

from portwright.binding import (
    BadBinding,
    Binding,
    Details,
    Host,
    device_name,
    read_details,
    read_keys,
    read_profile,
)
from portwright.model import Network, Port

from .sysfs import Sysfs

S = TypeVar("S", bound=Struct)

_LONGEST_OWNER = 255


class Options(Struct, frozen=True):
    """The guest's side. A `transport` or `model` of None is what suits the binding.

    `user` is the uid that may open a tap. `namespace` (a path) and `interface` are for `netns`.
    """

    vnic_edge: str = "libvirt"
    transport: str | None = None
    model: str | None = None
    queues: int = 1
    user: int | None = None
    namespace: str | None = None
    interface: str = "eth0"


@dataclass(frozen=True)
class Vif:
    """A bound port, with all that the parts need to plug it.

    `has_groups` also covers groups that apply by scope, which the port alone does not show.
    """

    port: Port
    network: Network
    binding: Binding
    options: Options = field(default_factory=Options)
    host: Host = field(default_factory=Host)
    has_groups: bool = False
    sysfs: Sysfs = field(default_factory=Sysfs)

    @cached_property
    def details(self) -> Details:
        return read_details(self.binding.vif_type, self.binding.vif_details)

    def read(self, schema: type[S]) -> S:
        """The keys of `vif_details` that a part's own schema names, checked against it."""
        return read_keys(self.binding.vif_details, schema, "binding:vif_details")

    def device(self, prefix: str) -> str:
        """The name of one of the port's devices. `prefix` has three letters."""
        return device_name(prefix, self.details.device_suffix or self.port.id)

    @property
    def owner(self) -> str:
        """The alias that marks a device as made for this port."""
        alias = f"portwright:{self.port.id}"
        if alias.isascii() and alias.isprintable() and len(alias) <= _LONGEST_OWNER:
            return alias
        return f"portwright#{hashlib.sha256(self.port.id.encode()).hexdigest()}"

    @property
    def model(self) -> str:
        return self.options.model or "virtio"

    @property
    def pci_slot(self) -> str:
        if (slot := read_profile(self.port).pci_slot) is None:
            raise BadBinding("binding:profile.pci_slot", "is required")
        return slot.lower()

    @property
    def checksum_offload(self) -> bool:
        """Whether the guest may leave checksums to the host."""
        if self.details.checksum_offload is not None:
            return self.details.checksum_offload
        return self.binding.vif_details.get("datapath_type") not in ("netdev", "dummy")
