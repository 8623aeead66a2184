"""Joins each trunk's bridge to the integration bridge, with one patch pair for each port.

The guest's device is on a bridge of its own, a plain learning switch. The parent's pair is an
access port for untagged frames, and a subport's pair for its VLAN. The inner ends carry the ports'
ids, so to the pipeline they are ordinary devices. Names and ids are those of Neutron's own agent,
so that a host can be adopted and released with its trunks.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta, Struct

from portwright.feature import Feature, StateView, SwitchPort
from portwright.model import Id, Key, MacAddress, Object, Port

BRIDGE_PREFIX = "tbr-"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class SubPort(Struct, frozen=True, omit_defaults=True):
    """A port that the guest reaches by one VLAN tag."""

    port_id: Id
    segmentation_id: Annotated[int, Meta(ge=1, le=4094)]
    segmentation_type: Literal["vlan"] = "vlan"
    mac_address: MacAddress | None = None


class Trunk(Object, frozen=True):
    """A parent port and its subports."""

    section = "trunks"
    noun = "trunk"
    ignored = ("admin_state_up", "status")

    port_id: Id
    sub_ports: tuple[SubPort, ...] = ()

    def __post_init__(self) -> None:
        if len(self.id) > 10 and not _UUID.fullmatch(self.id):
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


class Trunks(Feature):
    """Wires the parents and subports of trunks. It never makes or deletes a trunk's bridge."""

    name = "trunk"
    kinds = (Trunk,)
    on_by_default = True
    neutron = "portwright.features.trunk.neutron:TrunkAdapter"
    switch_port_prefixes = ("tpi-", "tpt-", "spi-", "spt-")

    def resources(self, value: Trunk, state: StateView) -> Iterator[SwitchPort]:
        if value.fault is not None:
            state.warn(f"its subports are not wired: {value.fault}")
        if (parent := state.get(Port, value.port_id)) is None or not state.is_local(parent):
            return
        yield from _pair("tp", parent.id, parent.mac_address, value.bridge, 0)
        for sub in value.sub_ports if value.fault is None else ():
            port = None if sub.mac_address else state.get(Port, sub.port_id)
            mac = port.mac_address if port else sub.mac_address
            yield from _pair("sp", sub.port_id, mac, value.bridge, sub.segmentation_id)

    def status(self, state: StateView) -> Iterator[str]:
        for trunk in state.all(Trunk):
            count = len(trunk.sub_ports)
            yield f"{trunk.id} on {trunk.bridge}: parent {trunk.port_id}, subports: {count}"


def _pair(prefix: str, port_id: str, mac: str | None, bridge: str, tag: int) -> list[SwitchPort]:
    # Two long names often start alike, but two UUIDs do not.
    fits = len(port_id) <= 11 or _UUID.fullmatch(port_id)
    short = (port_id if fits else sha256(port_id.encode()).hexdigest())[:11]
    inner, outer = (f"{prefix}{end}-{short}" for end in "it")
    ids = {"iface-id": port_id} | ({"attached-mac": mac} if mac else {})
    return [
        SwitchPort(inner, "patch", None, {"peer": outer}, ids, only_with=bridge),
        SwitchPort(outer, "patch", bridge, {"peer": inner}, ids, tag, only_with=bridge),
    ]
