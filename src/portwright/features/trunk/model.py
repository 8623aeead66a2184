"""The objects of trunks."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

from portwright.model import Id, Key, MacAddress, Object

BRIDGE_PREFIX = "tbr-"
SUBPORT_OWNER = "trunk:subport"
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_Vlan = Annotated[int, Meta(ge=1, le=4094)]


class SubportEntry(Struct, frozen=True, omit_defaults=True):
    """A port that the guest reaches by one VLAN tag, as its trunk lists it in a state file."""

    port_id: Id
    segmentation_id: _Vlan
    segmentation_type: Literal["vlan"] = "vlan"
    mac_address: MacAddress | None = None


class Trunk(Object, frozen=True):
    """A parent port and its subports."""

    section = "trunks"
    noun = "trunk"
    ignored = ("admin_state_up", "status")

    port_id: Id
    sub_ports: tuple[SubportEntry, ...] = ()

    def __post_init__(self) -> None:
        if len(self.id) > 10 and not UUID.fullmatch(self.id):
            raise ValueError(
                "id: names the trunk's bridge, so it is a UUID or at most 10 characters"
            )
        tags = Counter(f"VLAN {sub.segmentation_id}" for sub in self.sub_ports)
        ids = Counter(f"port '{sub.port_id}'" for sub in self.sub_ports)
        for what, count in (tags + ids).items():
            if count > 1:
                raise ValueError(f"sub_ports: {what} is named twice")
        if any(sub.port_id == self.port_id for sub in self.sub_ports):
            raise ValueError("sub_ports: the parent cannot be its own subport")

    def references(self) -> Mapping[Key, str]:
        subports = {("ports", sub.port_id): "sub_ports" for sub in self.sub_ports}
        return {("ports", self.port_id): "port_id", **subports}

    @property
    def bridge(self) -> str:
        """The bridge that os-vif makes for the guest's device."""
        return BRIDGE_PREFIX + self.id[:10]


class Subport(Object, frozen=True):
    """A subport of one of Neutron's trunks, under its port's id.

    Neutron adds subports one by one. Each is an object of its own, so that one more costs the same
    in a trunk of any size.
    """

    section = "subports"
    noun = "subport"
    in_files = False

    trunk_id: Id
    segmentation_id: _Vlan
    segmentation_type: Literal["vlan"] = "vlan"

    def references(self) -> Mapping[Key, str]:
        return {(Trunk.section, self.trunk_id): "trunk_id"}
