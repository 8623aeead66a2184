"""Tap services, tap flows and tap mirrors, in the fields of Neutron's API."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal
from zlib import crc32

from msgspec import Meta, Struct

from portwright.model import Direction, Id, IpAddress, Key, Network, Object

TapDirection = Literal["IN", "OUT", "BOTH"]
SIDES: dict[TapDirection, tuple[Direction, ...]] = {
    "IN": ("ingress",),
    "OUT": ("egress",),
    "BOTH": ("egress", "ingress"),
}

_IGNORED = ("status",)
# Without Neutron to number services, every host derives the same key from the id. These are the
# highest VXLAN keys, which networks seldom have.
_DERIVED_KEYS = range(0xF00000, 0x1000000)
_LARGEST_ERSPAN_SESSION = 1023
_TunnelId = Annotated[int, Meta(ge=0, le=0xFFFFFFFF)]


class TapService(Object, frozen=True):
    """A collector: the port that gets the copies of its tap flows."""

    section = "tap_services"
    noun = "tap service"
    ignored = _IGNORED

    port_id: Id
    taas_id: Annotated[int, Meta(ge=1, le=0xFFFFFF)] | None = None

    @property
    def key(self) -> int:
        """The tunnel key with which its copies cross between hosts."""
        return self.taas_id or _DERIVED_KEYS[crc32(self.id.encode()) % len(_DERIVED_KEYS)]

    def references(self) -> Mapping[Key, str]:
        return {("ports", self.port_id): "port_id"}

    def key_clash(
        self, services: Iterable["TapService"], networks: Iterable[Network]
    ) -> str | None:
        """Why the key cannot be used. Copies with a shared key would reach someone else."""
        for network in networks:
            if network.physical_network is None and network.segmentation_id == self.key:
                return f"its tunnel key {self.key} is also that of network {network.id}"
        for other in services:
            if other.id != self.id and other.fault is None and other.key == self.key:
                return f"its tunnel key {self.key} is also that of tap service {other.id}"
        return None


class TapFlow(Object, frozen=True):
    """A port whose traffic is copied to a tap service. `IN` is what the port receives."""

    section = "tap_flows"
    noun = "tap flow"
    ignored = _IGNORED

    tap_service_id: Id
    source_port: Id
    direction: TapDirection = "BOTH"
    vlan_filter: str | None = None

    def references(self) -> Mapping[Key, str]:
        return {
            (TapService.section, self.tap_service_id): "tap_service_id",
            ("ports", self.source_port): "source_port",
        }


class TunnelIds(Struct, frozen=True, omit_defaults=True):
    """A tap mirror's GRE key or ERSPAN session for each direction that it copies."""

    IN: _TunnelId | None = None
    OUT: _TunnelId | None = None
    BOTH: _TunnelId | None = None

    def given(self) -> dict[TapDirection, int]:
        return {side: id_ for side in SIDES if (id_ := getattr(self, side)) is not None}


class TapMirror(Object, frozen=True):
    """A port whose traffic is copied to an IP address, in GRE or ERSPAN version 1."""

    section = "tap_mirrors"
    noun = "tap mirror"
    ignored = _IGNORED

    port_id: Id
    remote_ip: IpAddress
    mirror_type: Literal["gre", "erspanv1"]
    directions: TunnelIds

    def __post_init__(self) -> None:
        if not (ids := self.directions.given().values()):
            raise ValueError("directions: needs a tunnel id for IN, OUT or BOTH")
        if self.mirror_type == "erspanv1" and max(ids) > _LARGEST_ERSPAN_SESSION:
            raise ValueError(f"directions: an ERSPAN session is at most {_LARGEST_ERSPAN_SESSION}")

    def references(self) -> Mapping[Key, str]:
        return {("ports", self.port_id): "port_id"}
