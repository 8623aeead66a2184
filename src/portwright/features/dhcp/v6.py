"""DHCP for IPv6 (RFC 8415): the reply to one request. As for IPv4, the server keeps no leases."""

from collections.abc import Iterator
from enum import IntEnum
from struct import pack, unpack_from

from portwright.model import encode_domains
from portwright.pipeline import Answer, BoundPort

from .frames import Address, Malformed, eui64, packed, read_udp, udp
from .service import (
    FOREVER,
    MAX_OPTIONS,
    DhcpSettings,
    Service,
    dns_servers,
    domain_of,
    extra_options,
    host_name,
    is_domain_name,
)

SERVER_PORT, CLIENT_PORT = 547, 546
ALL_SERVERS = "ff02::1:2"
SMALLEST_MTU = 1280
# These two keep what a reply must hold within the smallest MTU.
MAX_ADDRESSES, _MAX_ASSOCIATIONS = 16, 4

_HEADERS = 48
_LONGEST_DUID = 130
_DUID_FROM_MAC = b"\0\3\0\1"
_Options = list[tuple[int, bytes]]


class _Type(IntEnum):
    """The type of a message."""

    SOLICIT = 1
    ADVERTISE = 2
    REQUEST = 3
    CONFIRM = 4
    RENEW = 5
    REBIND = 6
    REPLY = 7
    RELEASE = 8
    DECLINE = 9
    INFORMATION_REQUEST = 11


class _Code(IntEnum):
    """The code of an option."""

    CLIENT_ID = 1
    SERVER_ID = 2
    IA_NA = 3
    ADDRESS = 5
    PREFERENCE = 7
    STATUS = 13
    RAPID_COMMIT = 14
    USER_CLASS = 15
    DNS_SERVERS = 23
    DOMAIN_SEARCH = 24
    IA_PD = 25
    FQDN = 39


class _Status(IntEnum):
    """The value of a status option."""

    SUCCESS = 0
    NO_ADDRESSES = 2
    NOT_ON_LINK = 4
    NO_PREFIXES = 6


_TO_ANY_SERVER = (_Type.SOLICIT, _Type.CONFIRM, _Type.REBIND)
_TO_ONE_SERVER = (_Type.REQUEST, _Type.RENEW, _Type.RELEASE, _Type.DECLINE)


def respond(
    frame: bytes, port: BoundPort, service: Service, settings: DhcpSettings
) -> Answer | None:
    """Raises `Malformed`."""
    client, message = read_udp(frame)
    if len(message) < 4 or len(client.ip) != 16:
        raise Malformed("it is not a DHCPv6 request")
    type_, listed = message[0], _read(message[4:])
    given, duid = dict(listed), _DUID_FROM_MAC + settings.mac
    if not _is_for_us(type_, given, duid, stateful=bool(service.leases6)):
        return None
    reply, options = _Type.REPLY, _option(_Code.SERVER_ID, duid)
    if _Code.CLIENT_ID in given:
        options += _option(_Code.CLIENT_ID, given[_Code.CLIENT_ID])
    own = [packed(lease.address) for lease in service.leases6]
    if type_ == _Type.CONFIRM:
        associations = [value for code, value in listed if code == _Code.IA_NA]
        held = {a for value in associations[:_MAX_ASSOCIATIONS] for a in _addresses(value)}
        if not held:
            return None
        options += _status(_Status.SUCCESS if held <= set(own) else _Status.NOT_ON_LINK)
    elif type_ in (_Type.RELEASE, _Type.DECLINE):
        options += _status(_Status.SUCCESS)
    else:
        if type_ == _Type.SOLICIT and _Code.RAPID_COMMIT in given:
            options += _option(_Code.RAPID_COMMIT, b"")
        elif type_ == _Type.SOLICIT:
            # With the highest preference, a client does not wait for other servers.
            reply, options = _Type.ADVERTISE, options + _option(_Code.PREFERENCE, b"\xff")
        if type_ != _Type.INFORMATION_REQUEST:
            options += b"".join(_associations(type_, listed, own, settings))
        room = max(port.network.mtu or 1500, SMALLEST_MTU) - _HEADERS - 4
        for option in _configuration(given, port, service, settings):
            options += option if len(options) + len(option) <= room else b""
    server = Address(settings.mac, eui64(settings.mac))
    payload = bytes([reply]) + message[1:4] + options
    return Answer(udp(server, client, (SERVER_PORT, CLIENT_PORT), payload))


def _read(data: bytes) -> _Options:
    options: _Options = []
    start = 0
    while start < len(data) and len(options) < MAX_OPTIONS:
        if start + 4 > len(data):
            raise Malformed("an option is cut off")
        code, length = unpack_from("!HH", data, start)
        if (start := start + 4 + length) > len(data):
            raise Malformed("an option is cut off")
        options.append((code, data[start - length : start]))
    return options


def _is_for_us(type_: int, given: dict[int, bytes], duid: bytes, *, stateful: bool) -> bool:
    client, server = given.get(_Code.CLIENT_ID, b""), given.get(_Code.SERVER_ID)
    if len(client) > _LONGEST_DUID:
        raise Malformed("the client's id is too long")
    if type_ == _Type.INFORMATION_REQUEST:
        return server in (None, duid)
    expected = _TO_ANY_SERVER if server is None else _TO_ONE_SERVER if server == duid else ()
    return stateful and bool(client) and type_ in expected


def _addresses(association: bytes) -> list[bytes]:
    inner = _read(association[12:])
    return [value[:16] for code, value in inner if code == _Code.ADDRESS and len(value) >= 24]


def _associations(
    type_: int, listed: _Options, own: list[bytes], settings: DhcpSettings
) -> Iterator[bytes]:
    """The client's first association gets all of the port's addresses."""
    seconds = settings.lease_seconds
    rebind = settings.rebinding_seconds or (FOREVER if seconds == FOREVER else seconds * 4 // 5)
    renew = settings.renewal_seconds or (FOREVER if seconds == FOREVER else seconds // 2)
    asked = [(code, value) for code, value in listed if code in (_Code.IA_NA, _Code.IA_PD)]
    for code, value in asked[:_MAX_ASSOCIATIONS]:
        if len(value) < 12:
            raise Malformed("an identity association is cut off")
        if code == _Code.IA_PD or not own:
            status = _Status.NO_PREFIXES if code == _Code.IA_PD else _Status.NO_ADDRESSES
            yield _option(code, value[:4] + bytes(8) + _status(status))
            continue
        # A lifetime of 0 makes the client drop an address that the port no longer has.
        held = _addresses(value) if type_ in (_Type.RENEW, _Type.REBIND) else []
        lifetimes = dict.fromkeys(held[:MAX_ADDRESSES], 0) | dict.fromkeys(own, seconds)
        inner = (_option(_Code.ADDRESS, a + pack("!II", t, t)) for a, t in lifetimes.items())
        yield _option(code, value[:4] + pack("!II", min(renew, rebind), rebind) + b"".join(inner))
        own = []


def _configuration(
    given: dict[int, bytes], port: BoundPort, service: Service, settings: DhcpSettings
) -> Iterator[bytes]:
    servers = (server for subnet in service.subnets6 for server in dns_servers(subnet))
    domain = domain_of(port, settings)
    options: dict[int, bytes] = {
        _Code.DNS_SERVERS: b"".join(dict.fromkeys(servers)),
        _Code.DOMAIN_SEARCH: encode_domains(filter(None, [domain])),
    }
    if service.leases6:
        name = host_name(port, service.leases6[0].address)
        if is_domain_name(name := name if "." in name else f"{name}.{domain}"):
            # The flag says that the server updates no DNS. A bare host name has no root label.
            encoded = encode_domains([name])
            options[_Code.FQDN] = b"\4" + (encoded[:-1] if name.endswith(".") else encoded)
    options |= extra_options(port, 6, ipxe=b"iPXE" in given.get(_Code.USER_CLASS, b""))
    return (_option(code, value) for code, value in options.items() if 0 < len(value) <= 0xFFFF)


def _status(status: _Status) -> bytes:
    return _option(_Code.STATUS, status.to_bytes(2))


def _option(code: int, value: bytes) -> bytes:
    return pack("!HH", code, len(value)) + value
