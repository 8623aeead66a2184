"""DHCP for IPv4 (RFC 2131 and 2132): the reply to one request.

The server keeps no leases. A port's addresses are in the state, so any request, on any host and
after any restart, gets the same answer.
"""

from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network
from typing import NamedTuple

from portwright.model import NEXT_SERVER, Subnet, encode_routes
from portwright.pipeline import Answer, BoundPort, Record

from .frames import Address, Malformed, packed, read_udp, udp
from .service import (
    CACHED,
    MAX_OPTIONS,
    DhcpSettings,
    Lease,
    Service,
    dns_servers,
    domain_of,
    extra_options,
    host_name,
)

SERVER_PORT, CLIENT_PORT = 67, 68
EVERYONE = Address(b"\xff" * 6, b"\xff" * 4)

_COOKIE = bytes([99, 130, 83, 99])
_REQUEST_OVER_ETHERNET, _REPLY_OVER_ETHERNET = b"\1\1\6", b"\2\1\6\0"
_NOBODY = bytes(4)
_OPTIONS_START, _SHORTEST_MESSAGE = 240, 300
# What a packet holds besides options: IP and UDP headers, the fixed fields and the end mark.
_OVERHEAD = 28 + _OPTIONS_START + 1
_SMALLEST_PACKET_LIMIT = 576
_METADATA = "169.254.169.254/32"


class _Type(IntEnum):
    """The type of a message."""

    DISCOVER = 1
    OFFER = 2
    REQUEST = 3
    DECLINE = 4
    ACK = 5
    NAK = 6
    INFORM = 8


class _Code(IntEnum):
    """The code of an option."""

    NETMASK = 1
    ROUTER = 3
    DNS_SERVERS = 6
    HOST_NAME = 12
    DOMAIN_NAME = 15
    MTU = 26
    BROADCAST = 28
    REQUESTED_ADDRESS = 50
    LEASE_TIME = 51
    MESSAGE_TYPE = 53
    SERVER_ID = 54
    REQUESTED_OPTIONS = 55
    LARGEST_MESSAGE = 57
    RENEWAL_TIME = 58
    REBINDING_TIME = 59
    CLIENT_ID = 61
    TFTP_SERVER = 66
    BOOT_FILE = 67
    USER_CLASS = 77
    ROUTES = 121
    TFTP_ADDRESSES = 150
    IPXE = 175
    END = 255


_TIMES = (_Code.LEASE_TIME, _Code.RENEWAL_TIME, _Code.REBINDING_TIME)


class _Request(NamedTuple):
    """A client's message. `address` is the one that it already uses, or zeros."""

    type: int
    transaction: bytes
    flags: bytes
    address: bytes
    relay: bytes
    mac: bytes
    options: dict[int, bytes]


def server_address(subnet: Subnet) -> str:
    """Where a guest sends its renewals: the gateway, or else an address that is no host's."""
    return subnet.gateway_ip or subnet.cidr.partition("/")[0]


def respond(
    frame: bytes, port: BoundPort, service: Service, settings: DhcpSettings
) -> Answer | Record | None:
    """Raises `Malformed`."""
    request = _read(read_udp(frame)[1])
    if request.mac != port.policy.mac.to_bytes(6) or request.relay != _NOBODY:
        return None
    wanted = request.options.get(_Code.REQUESTED_ADDRESS, request.address)
    leases = {packed(lease.address): lease for lease in service.leases4}
    lease = leases.get(wanted, service.leases4[0])
    servers = {packed(server_address(each.subnet)) for each in service.leases4}
    if _Code.SERVER_ID in request.options and request.options[_Code.SERVER_ID] not in servers:
        return None
    match request.type:
        case _Type.DISCOVER:
            return _reply(request, _Type.OFFER, lease, port, settings)
        case _Type.REQUEST:
            return _reply(
                request, _Type.ACK if wanted in leases else _Type.NAK, lease, port, settings
            )
        case _Type.INFORM:
            return _reply(request, _Type.ACK, lease, port, settings)
        case _Type.DECLINE if wanted in leases:
            cause = (
                f"port {port.id} declines {lease.address}: another machine is using that address"
            )
            return Record(cause, {"port": port.id})
    return None


def _read(message: bytes) -> _Request:
    if not message.startswith(_REQUEST_OVER_ETHERNET) or message[236:_OPTIONS_START] != _COOKIE:
        raise Malformed("it is not a DHCP request")
    options: dict[int, bytes] = {}
    rest = message[_OPTIONS_START:]
    for _ in range(MAX_OPTIONS):
        if not (rest := rest.lstrip(b"\0")) or rest[0] == _Code.END:
            break
        if len(rest) < 2 or len(rest) < (end := 2 + rest[1]):
            raise Malformed("an option is cut off")
        # A long option comes in parts (RFC 3396).
        options[rest[0]], rest = options.get(rest[0], b"") + rest[2:end], rest[end:]
    if len(type_ := options.get(_Code.MESSAGE_TYPE, b"")) != 1:
        raise Malformed("it has no message type")
    fixed = message[4:8], message[10:12], message[12:16], message[24:28], message[28:34]
    return _Request(type_[0], *fixed, options)


def _reply(
    request: _Request, type_: _Type, lease: Lease, port: BoundPort, settings: DhcpSettings
) -> Answer:
    server = Address(settings.mac, packed(server_address(lease.subnet)))
    leased, options = _NOBODY, {}
    if type_ != _Type.NAK:
        ipxe = _Code.IPXE in request.options or b"iPXE" in request.options.get(
            _Code.USER_CLASS, b""
        )
        options = _options(lease, port, settings, extra_options(port, 4, ipxe=ipxe))
        if request.type == _Type.INFORM:
            options = {code: value for code, value in options.items() if code not in _TIMES}
        else:
            leased = packed(lease.address)
    message = b"".join(
        (
            _REPLY_OVER_ETHERNET + request.transaction + bytes(2) + request.flags,
            (request.address if type_ == _Type.ACK else _NOBODY) + leased,
            _boot_server(options) + _NOBODY + request.mac.ljust(16, b"\0"),
            _field(options.get(_Code.TFTP_SERVER, b""), 64),
            _field(options.get(_Code.BOOT_FILE, b""), 128),
            _COOKIE + _encode_options(request, type_, server, options, port.network.mtu or 1500),
        )
    )
    if type_ != _Type.NAK and request.address != _NOBODY:
        client = Address(request.mac, request.address)
    else:
        wants_broadcast = request.flags[0] & 0x80
        client = EVERYONE if wants_broadcast or leased == _NOBODY else Address(request.mac, leased)
    payload = message.ljust(_SHORTEST_MESSAGE, b"\0")
    return Answer(udp(server, client, (SERVER_PORT, CLIENT_PORT), payload))


def _options(
    lease: Lease, port: BoundPort, settings: DhcpSettings, extra: dict[int, bytes]
) -> dict[int, bytes]:
    subnet, network, mtu = lease.subnet, IPv4Network(lease.subnet.cidr), port.network.mtu
    times = settings.lease_seconds, settings.renewal_seconds, settings.rebinding_seconds
    name = host_name(port, lease.address)
    if settings.dns_domain and not port.port.dns_name:
        # The stock agent qualifies the names that it makes up.
        name = f"{name}.{domain_of(port, settings)}"
    router = extra.get(_Code.ROUTER, packed(subnet.gateway_ip) if subnet.gateway_ip else b"")
    options: dict[int, bytes] = {
        **{code: time.to_bytes(4) for code, time in zip(_TIMES, times, strict=True) if time},
        _Code.NETMASK: network.netmask.packed,
        _Code.ROUTER: router,
        _Code.DNS_SERVERS: b"".join(dns_servers(subnet)),
        _Code.MTU: mtu.to_bytes(2) if mtu else b"",
        _Code.ROUTES: _routes(subnet, router[:4], settings),
        _Code.BROADCAST: network.broadcast_address.packed if network.prefixlen < 31 else b"",
        _Code.HOST_NAME: name.encode(),
        _Code.DOMAIN_NAME: domain_of(port, settings).encode(),
    }
    return {code: value for code, value in (options | extra).items() if value}


@lru_cache(CACHED)
def _routes(subnet: Subnet, router: bytes, settings: DhcpSettings) -> bytes:
    """A client that gets these ignores the router option, so they include the default route."""
    routes = [(route.destination, route.nexthop) for route in subnet.host_routes]
    if router:
        gateway = IPv4Address(router)
        if gateway not in IPv4Network(subnet.cidr):
            routes.insert(0, (f"{gateway}/32", "0.0.0.0"))
        given = {destination for destination, _ in routes}
        if settings.metadata_route and _METADATA not in given:
            routes.append((_METADATA, str(gateway)))
        if routes and "0.0.0.0/0" not in given:
            routes.append(("0.0.0.0/0", str(gateway)))
    return encode_routes(routes)


def _boot_server(options: dict[int, bytes]) -> bytes:
    """Most boot ROMs read only the header's address, so it is filled from any of three options."""
    if named := options.get(NEXT_SERVER) or options.get(_Code.TFTP_ADDRESSES):
        return named[:4]
    with suppress(ValueError):
        return IPv4Address(options.get(_Code.TFTP_SERVER, b"").decode()).packed
    return _NOBODY


def _field(text: bytes, size: int) -> bytes:
    return (text if len(text) < size else b"").ljust(size, b"\0")


def _encode_options(
    request: _Request, type_: _Type, server: Address, options: dict[int, bytes], mtu: int
) -> bytes:
    """What the client asked for may fill the link's MTU. The rest must fit the size it accepts."""
    encoded = _option(_Code.MESSAGE_TYPE, bytes([type_])) + _option(_Code.SERVER_ID, server.ip)
    encoded += _option(_Code.CLIENT_ID, request.options.get(_Code.CLIENT_ID, b"")[:255])
    asked = {*request.options.get(_Code.REQUESTED_OPTIONS, b""), *_TIMES, _Code.NETMASK}
    accepted = int.from_bytes(request.options.get(_Code.LARGEST_MESSAGE, b"")[:2])
    for code in sorted(
        options.keys() - {NEXT_SERVER}, key=lambda c: (c not in asked, c not in _TIMES, c)
    ):
        limit = max(_SMALLEST_PACKET_LIMIT, mtu if code in asked else min(mtu, accepted))
        if _OVERHEAD + len(encoded) + len(option := _option(code, options[code])) <= limit:
            encoded += option
    return encoded + bytes([_Code.END])


def _option(code: int, value: bytes) -> bytes:
    parts = (value[start : start + 255] for start in range(0, len(value), 255))
    return b"".join(bytes([code, len(part)]) + part for part in parts)
