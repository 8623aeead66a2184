"""The `[uplinks]` section of the agent's settings."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct, field

from .driver import TunnelDriver, type_driver

Address: TypeAlias = IPv4Address | IPv6Address

# Thousands of remote ports name the same few hundred hosts.
_parse_address = lru_cache(maxsize=4096)(ip_address)


class UplinkSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """This host's physical networks, and its end of the tunnels."""

    bridge_mappings: dict[str, str] = field(default_factory=dict)
    local_ip: str | None = None
    vxlan_port: Annotated[int, Meta(ge=1, le=65535)] = 4789
    l2_population: bool = False
    arp_responder: bool = False
    peers: dict[str, str] = field(default_factory=dict)
    tunnel_types: tuple[str, ...] = ("vxlan",)
    tunnel_csum: bool = False
    dscp: Annotated[int, Meta(ge=0, le=63)] | None = None
    dscp_inherit: bool = False
    dont_fragment: bool = True

    def __post_init__(self) -> None:
        if len(set(self.bridge_mappings.values())) < len(self.bridge_mappings):
            raise ValueError("bridge_mappings gives one bridge to two physical networks")
        if self.peers and self.local_ip is None:
            raise ValueError("peers need a local_ip")
        if self.local_ip is not None and self.tunnel_end(self.local_ip) is None:
            raise ValueError(f"a tunnel's end is an IP address, not {self.local_ip!r}")
        for address in self.peers.values():
            if self.tunnel_end(address) is None:
                raise ValueError(
                    f"a peer is an IPv{self.ip_version} address, as local_ip is, not {address!r}"
                )
        for name in self.tunnels:
            try:
                driver = type_driver(name)
            except LookupError as error:
                raise ValueError(f"tunnel_types: {error}") from None
            if not isinstance(driver, TunnelDriver):
                raise ValueError(f"tunnel_types: {name} is not a tunnel")

    @property
    def tunnels(self) -> tuple[str, ...]:
        """The tunnel types that this host carries: none without a `local_ip`."""
        return tuple(dict.fromkeys(self.tunnel_types)) if self.local_ip else ()

    @property
    def ip_version(self) -> int:
        """The underlay's."""
        return 6 if ":" in (self.local_ip or "") else 4

    def tunnel_end(self, text: str) -> Address | None:
        """The address, if a tunnel of this underlay can end there."""
        try:
            address = _parse_address(text)
        except ValueError:
            return None
        usable = address.version == self.ip_version and int(address) and "%" not in text
        return address if usable else None
