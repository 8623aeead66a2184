"""Router advertisements (RFC 4861, 4191 and 8106), one for each subnet that asks for them.

Portwright does not route. So an advertisement speaks for the subnet's gateway if its link-local
address is known, and otherwise says that its sender is no router.
"""

from collections.abc import Iterator
from functools import lru_cache
from ipaddress import IPv6Network
from struct import pack

from portwright.model import encode_domains
from portwright.pipeline import BoundPort

from .frames import Address, eui64, icmpv6, packed
from .service import CACHED, Advertised, DhcpSettings, Service, dns_servers, domain_of
from .v6 import SMALLEST_MTU

SOLICITATION, _ADVERTISEMENT = 133, 134
INTERVAL = 300

_ALL_NODES = Address(bytes.fromhex("333300000001"), packed("ff02::1"))
_PREFIX, _MTU, _ROUTE, _DNS_SERVERS, _DOMAIN_SEARCH = 3, 5, 24, 25, 31
_MANAGED, _OTHER = 0x80, 0x40
_ON_LINK, _AUTONOMOUS = 0x80, 0x40
_FLAGS = {"slaac": 0, "dhcpv6-stateless": _OTHER, "dhcpv6-stateful": _MANAGED | _OTHER}
_HOP_LIMIT = 64
# The longest that a router may ask for, so that guests keep their routes while the agent is down.
_LIFETIME = 9_000
_PREFIX_VALID, _PREFIX_PREFERRED = 86_400, 14_400
_MAX_DNS_SERVERS = 8
_HEADERS = 44


def advertisements(port: BoundPort, service: Service, settings: DhcpSettings) -> list[bytes]:
    """The frames for one port."""
    flags = 0
    for subnet, _ in service.advertised:
        # A guest obeys the last flags that it heard, so every advertisement has the same.
        flags |= _FLAGS[subnet.ipv6_ra_mode or "slaac"]
    mtu, domain = port.network.mtu, domain_of(port, settings)
    return [_frame(each, flags, mtu, domain, settings.mac) for each in service.advertised]


@lru_cache(CACHED)
def _frame(advertised: Advertised, flags: int, mtu: int | None, domain: str, mac: bytes) -> bytes:
    router = advertised.router
    body = pack("!BBHII", _HOP_LIMIT, flags, _LIFETIME if router else 0, 0, 0)
    for option in _options(advertised, mtu, domain):
        body += option if _HEADERS + len(body) + len(option) <= SMALLEST_MTU else b""
    source = Address(mac, packed(router) if router else eui64(mac))
    return icmpv6(source, _ALL_NODES, _ADVERTISEMENT, body)


def _options(advertised: Advertised, mtu: int | None, domain: str) -> Iterator[bytes]:
    subnet, router = advertised
    prefix = IPv6Network(subnet.cidr)
    use = _ON_LINK | (0 if subnet.ipv6_ra_mode == "dhcpv6-stateful" else _AUTONOMOUS)
    lifetimes = pack("!BBII4x", prefix.prefixlen, use, _PREFIX_VALID, _PREFIX_PREFERRED)
    yield _option(_PREFIX, lifetimes + prefix.network_address.packed)
    if mtu and mtu >= SMALLEST_MTU:
        yield _option(_MTU, pack("!2xI", mtu))
    if servers := dns_servers(subnet):
        yield _option(_DNS_SERVERS, pack("!2xI", _LIFETIME) + b"".join(servers[:_MAX_DNS_SERVERS]))
    if domain:
        yield _option(_DOMAIN_SEARCH, pack("!2xI", _LIFETIME) + encode_domains([domain]))
    for route in subnet.host_routes:
        if router and route.nexthop == subnet.gateway_ip:
            target = IPv6Network(route.destination)
            head = pack("!BxI", target.prefixlen, _LIFETIME)
            yield _option(_ROUTE, head + target.network_address.packed)


def _option(type_: int, body: bytes) -> bytes:
    units = (2 + len(body) + 7) // 8
    return (bytes([type_, units]) + body).ljust(8 * units, b"\0")
