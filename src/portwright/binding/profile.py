"""The keys of `binding:profile` that say which hardware a port was given."""

from typing import Annotated

from msgspec import Meta, Struct

from portwright.model import Port

from .details import PCI_PATTERN, read_keys


class Profile(Struct, frozen=True):
    """The keys of `binding:profile` that drivers and parts read."""

    pci_slot: Annotated[str, Meta(pattern=PCI_PATTERN)] | None = None
    capabilities: tuple[str, ...] = ()
    # Nova and its users write this one as text as often as not.
    trusted: bool | str = False

    @property
    def is_trusted(self) -> bool:
        return str(self.trusted).lower() in ("true", "t", "yes", "y", "on", "1")

    @property
    def switchdev(self) -> bool:
        return "switchdev" in self.capabilities


def read_profile(port: Port) -> Profile:
    return read_keys(port.profile, Profile, "binding:profile")
