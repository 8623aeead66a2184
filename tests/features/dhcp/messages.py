"""A client's DHCP messages, and the fields of the replies, written from the RFCs alone."""

from ipaddress import ip_address
from struct import pack, unpack_from
from types import SimpleNamespace

from portwright.testing import frames

DISCOVER, OFFER, REQUEST, DECLINE, ACK, NAK, RELEASE, INFORM = range(1, 9)
SOLICIT, ADVERTISE, REQUEST6, CONFIRM, RENEW, REBIND, REPLY, RELEASE6 = range(1, 9)
INFORMATION_REQUEST = 11
DUID = b"\0\3\0\1client"


def packed(*addresses):
    return b"".join(ip_address(address).packed for address in addresses)


def request4(client, type_, options=None, *, bound=False, to=frames.BROADCAST, flags=0, mac=None):
    source = client if bound else client._replace(ip="0.0.0.0")
    hardware = bytes.fromhex((mac or client.mac).replace(":", ""))
    message = pack("!BBBxI2xH4s12x16s192x", 1, 1, 6, 7, flags, packed(source.ip), hardware)
    listed = {53: bytes([type_]), **(options or {})}
    message += b"c\x82Sc" + b"".join(bytes([c, len(v)]) + v for c, v in listed.items()) + b"\xff"
    return frames.udp(source, to, 67, 68, payload=message)


def reply4(frame):
    message, options, at = frame[42:], {}, 240
    while message[at] != 255:
        end = at + 2 + message[at + 1]
        options[message[at]] = options.get(message[at], b"") + message[at + 2 : end]
        at = end
    return SimpleNamespace(
        type=options[53][0],
        to=str(ip_address(frame[30:34])),
        address=str(ip_address(message[16:20])),
        next_server=str(ip_address(message[20:24])),
        file=message[108:236].rstrip(b"\0"),
        options=options,
        size=len(frame) - 14,
    )


def options6(options):
    return b"".join(pack("!HH", code, len(value)) + value for code, value in options)


def request6(client, type_, *options):
    message = bytes([type_, 0, 0, 7]) + options6([(1, DUID), *options])
    return frames.udp(client.link_local, frames.multicast("ff02::1:2"), 547, 546, payload=message)


def association(*addresses):
    return 3, pack("!I8x", 1) + options6((5, packed(each) + bytes(8)) for each in addresses)


def _listed6(data):
    while data:
        code, length = unpack_from("!HH", data)
        yield code, data[4 : 4 + length]
        data = data[4 + length :]


def reply6(frame):
    options = dict(_listed6(frame[66:]))
    inner = _listed6(options.get(3, b"")[12:])
    lifetimes = {str(ip_address(v[:16])): int.from_bytes(v[20:]) for c, v in inner if c == 5}
    return SimpleNamespace(type=frame[62], options=options, lifetimes=lifetimes)


def solicitation(client):
    return frames.icmp(client.link_local, frames.multicast("ff02::2"), 133)
