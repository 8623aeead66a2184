"""What one port is served: its addresses, their subnets, its names and its own options."""

from contextlib import suppress
from functools import lru_cache
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from portwright.model import DhcpOption, Subnet, encode_domains, encode_option
from portwright.pipeline import BoundPort, Settings

from .frames import packed

FOREVER = 0xFFFFFFFF
# All ports share the time for answers, so a request must be cheap however large the state is.
# What is slow to encode is therefore cached, and a request has a limit on its options.
CACHED, MAX_OPTIONS = 1024, 64
_Seconds = Annotated[int, Meta(ge=0, le=FOREVER)]


class DhcpSettings(Settings, frozen=True):
    """The settings in `[extension.dhcp]`. A renewal or rebinding time of 0 is the default."""

    lease_seconds: Annotated[int, Meta(ge=1, le=FOREVER)] = 86_400
    renewal_seconds: _Seconds = 0
    rebinding_seconds: _Seconds = 0
    dns_domain: str = ""
    server_mac: Annotated[str, Meta(pattern="^[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}$")] = (
        "02:70:77:64:68:63"
    )
    ipv6: bool = True
    router_advertisements: bool = True
    metadata_route: bool = False
    # Only ports whose `device_owner` starts with one of these are served.
    device_owners: tuple[str, ...] = ("",)

    def __post_init__(self) -> None:
        encode_domains(filter(None, [self.dns_domain]))

    @property
    def mac(self) -> bytes:
        return bytes.fromhex(self.server_mac.replace(":", ""))


class Lease(NamedTuple):
    """A fixed IP that DHCP hands out."""

    address: str
    subnet: Subnet


class Advertised(NamedTuple):
    """A subnet that has router advertisements. `router` is its gateway's link-local address."""

    subnet: Subnet
    router: str | None


class Service(Struct, frozen=True):
    """The feature's data on a port. `subnets6` are those that DHCPv6 gives options for."""

    leases4: tuple[Lease, ...] = ()
    leases6: tuple[Lease, ...] = ()
    subnets6: tuple[Subnet, ...] = ()
    advertised: tuple[Advertised, ...] = ()


def is_domain_name(name: str) -> bool:
    try:
        return bool(encode_domains([name]))
    except ValueError:
        return False


def dns_servers(subnet: Subnet) -> list[bytes]:
    """Those of the subnet's own family. In Neutron, an address of zeros stands for none."""
    servers = (packed(a) for a in subnet.dns_nameservers if (":" in a) == (subnet.ip_version == 6))
    return [server for server in servers if any(server)]


def domain_of(port: BoundPort, settings: DhcpSettings) -> str:
    own = port.network.dns_domain
    return (own if is_domain_name(own) else settings.dns_domain).removesuffix(".")


def host_name(port: BoundPort, address: str) -> str:
    """The port's `dns_name`, or else a name such as host-192-0-2-5, as Neutron makes them."""
    if is_domain_name(port.port.dns_name):
        return port.port.dns_name.removesuffix(".")
    return "host-" + address.replace(".", "-").replace(":", "-").rstrip("-")


def extra_options(port: BoundPort, version: int, *, ipxe: bool) -> dict[int, bytes]:
    """The port's own options by code. One that cannot be read has drawn a warning already."""
    return _encoded(port.port.extra_dhcp_opts, version, ipxe)


@lru_cache(CACHED)
def _encoded(given: tuple[DhcpOption, ...], version: int, ipxe: bool) -> dict[int, bytes]:
    options = []
    for option in given:
        if option.ip_version == version:
            with suppress(ValueError):
                options.append(encode_option(option))
    # One that is meant for this kind of client outranks one that is meant for all.
    return {o.code: o.value for wanted in (None, ipxe) for o in options if o.ipxe is wanted}
