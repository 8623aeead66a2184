"""Ethernet frames to send on wires, with right lengths and checksums. No I/O.

    web, db = Endpoint("fa:16:3e:00:00:01", "192.0.2.1"), Endpoint("fa:16:3e:00:00:02", "192.0.2.2")
    frames.tcp(web, db, 5432)

A builder makes IPv4 or IPv6 according to its endpoints. The same arguments give the same bytes.
"""

import struct
from ipaddress import IPv6Address, ip_address
from typing import NamedTuple

__all__ = [
    "BROADCAST",
    "Endpoint",
    "arp",
    "dccp",
    "dhcp_discover",
    "dhcp_offer",
    "echo",
    "ethernet",
    "fragments",
    "icmp",
    "icmp_error",
    "ip",
    "multicast",
    "neighbour_advertisement",
    "neighbour_solicitation",
    "rarp",
    "router_advertisement",
    "sctp",
    "tcp",
    "udp",
    "udplite",
    "vlan",
]

_IPV4, _ARP, _RARP, _IPV6 = 0x0800, 0x0806, 0x8035, 0x86DD
_ICMP, _TCP, _UDP, _FRAGMENT, _ICMPV6, _SCTP = 1, 6, 17, 44, 58, 132
_TCP_FLAGS = "FSRPAUEC"
_SOURCE_PORT = 40000


class Endpoint(NamedTuple):
    """A MAC and an IP address. To forge one, `endpoint._replace(ip=...)`."""

    mac: str
    ip: str

    @property
    def version(self) -> int:
        return 6 if ":" in self.ip else 4

    @property
    def link_local(self) -> "Endpoint":
        """The same MAC with its EUI-64 link-local address."""
        mac = _mac(self.mac)
        interface = bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
        return Endpoint(self.mac, str(IPv6Address(b"\xfe\x80" + bytes(6) + interface)))


BROADCAST = Endpoint("ff:ff:ff:ff:ff:ff", "255.255.255.255")


def multicast(address: str) -> Endpoint:
    """A multicast group, with the MAC that belongs to it."""
    packed = _ip(address)
    if len(packed) == 4:
        return Endpoint((b"\x01\x00\x5e" + bytes([packed[1] & 127]) + packed[2:]).hex(":"), address)
    return Endpoint((b"\x33\x33" + packed[12:]).hex(":"), address)


# Layer 2


def ethernet(source: Endpoint, target: Endpoint, ethertype: int, payload: bytes = b"") -> bytes:
    return _mac(target.mac) + _mac(source.mac) + ethertype.to_bytes(2) + payload


def vlan(frame: bytes, tag: int, ethertype: int = 0x8100) -> bytes:
    """A frame with one more VLAN tag, outermost."""
    return frame[:12] + struct.pack("!HH", ethertype, tag) + frame[12:]


def arp(
    source: Endpoint, target: Endpoint, *, reply: bool = False, inner_mac: str | None = None
) -> bytes:
    """A broadcast request for the target's address, or a reply to the target."""
    sender = _mac(inner_mac or source.mac) + _ip(source.ip)
    wanted = (_mac(target.mac) if reply else bytes(6)) + _ip(target.ip)
    body = _arp_header(2 if reply else 1) + sender + wanted
    return ethernet(source, target if reply else BROADCAST, _ARP, body)


def rarp(source: Endpoint) -> bytes:
    """The announcement that QEMU sends after a migration."""
    return ethernet(source, BROADCAST, _RARP, _arp_header(3) + (_mac(source.mac) + bytes(4)) * 2)


def _arp_header(operation: int) -> bytes:
    return struct.pack("!HHBBH", 1, _IPV4, 6, 4, operation)


# Layer 3


def ip(
    source: Endpoint, target: Endpoint, protocol: int, payload: bytes = b"", *, ttl: int = 64
) -> bytes:
    """A packet of any protocol."""
    if source.version != target.version:
        raise ValueError(f"{source.ip} and {target.ip} are of different families")
    addresses = _ip(source.ip) + _ip(target.ip)
    if source.version == 6:
        header = struct.pack("!IHBB", 6 << 28, len(payload), protocol, ttl) + addresses
        return ethernet(source, target, _IPV6, header + payload)
    header = struct.pack("!BBHIBBH", 0x45, 0, 20 + len(payload), 0, ttl, protocol, 0) + addresses
    return ethernet(source, target, _IPV4, _summed(header, 10) + payload)


def fragments(frame: bytes, size: int = 1280, identification: int = 1) -> list[bytes]:
    """Cut an untagged IP frame into fragments of `size` payload bytes, a multiple of 8."""
    if size <= 0 or size % 8:
        raise ValueError(f"a fragment's size must be a positive multiple of 8, not {size}")
    is_v4 = int.from_bytes(frame[12:14]) == _IPV4
    link, header = frame[:14], frame[14 : 34 if is_v4 else 54]
    payload = frame[len(link + header) :]
    pieces = []
    for offset in range(0, len(payload), size):
        piece, more = payload[offset : offset + size], offset + size < len(payload)
        if is_v4:
            fields = struct.pack("!HHH", 20 + len(piece), identification, more << 13 | offset // 8)
            head = _summed(header[:2] + fields + header[8:10] + bytes(2) + header[12:], 10)
        else:
            head = header[:4] + struct.pack("!HB", 8 + len(piece), _FRAGMENT) + header[7:]
            head += struct.pack("!BxHI", header[6], offset | more, identification)
        pieces.append(link + head + piece)
    return pieces


# Layer 4


def tcp(
    source: Endpoint,
    target: Endpoint,
    port: int,
    source_port: int = _SOURCE_PORT,
    *,
    flags: str = "S",
    seq: int = 0,
    ack: int = 0,
    payload: bytes = b"",
) -> bytes:
    """A segment, by default a SYN. `flags` has letters of FSRPAUEC: "SA" is a SYN-ACK."""
    bits = sum(1 << _TCP_FLAGS.index(flag) for flag in set(flags))
    segment = (
        struct.pack("!HHIIBBHI", source_port, port, seq, ack, 5 << 4, bits, 65535, 0) + payload
    )
    return ip(source, target, _TCP, _summed(segment, 16, _pseudo(source, target, _TCP, segment)))


def udp(
    source: Endpoint,
    target: Endpoint,
    port: int,
    source_port: int = _SOURCE_PORT,
    *,
    payload: bytes = b"",
) -> bytes:
    datagram = struct.pack("!HHHH", source_port, port, 8 + len(payload), 0) + payload
    datagram = _summed(datagram, 6, _pseudo(source, target, _UDP, datagram))
    if datagram[6:8] == bytes(2):  # zero would mean "no checksum"
        datagram = datagram[:6] + b"\xff\xff" + datagram[8:]
    return ip(source, target, _UDP, datagram)


def udplite(source: Endpoint, target: Endpoint, port: int) -> bytes:
    header = struct.pack("!HHHH", _SOURCE_PORT, port, 0, 0)
    return ip(source, target, 136, _summed(header, 6, _pseudo(source, target, 136, header)))


def dccp(source: Endpoint, target: Endpoint, port: int) -> bytes:
    """The request that opens a connection."""
    header = struct.pack("!HHBxHB3xII", _SOURCE_PORT, port, 5, 0, 1, 1, 0)
    return ip(source, target, 33, _summed(header, 6, _pseudo(source, target, 33, header)))


def sctp(source: Endpoint, target: Endpoint, port: int, source_port: int = _SOURCE_PORT) -> bytes:
    """The INIT that opens an association."""
    header = struct.pack("!HHI", source_port, port, 0)
    init = struct.pack("!BBHIIHHI", 1, 0, 20, 1, 65535, 1, 1, 1)
    checksum = _crc32c(header + bytes(4) + init).to_bytes(4, "little")
    return ip(source, target, _SCTP, header + checksum + init)


def icmp(
    source: Endpoint, target: Endpoint, type: int, code: int = 0, body: bytes = bytes(4)
) -> bytes:
    """An ICMP or ICMPv6 message; `body` is all that follows the checksum."""
    message = struct.pack("!BBH", type, code, 0) + body
    if source.version == 4:
        return ip(source, target, _ICMP, _summed(message, 2))
    message = _summed(message, 2, _pseudo(source, target, _ICMPV6, message))
    return ip(source, target, _ICMPV6, message, ttl=255)  # as neighbour discovery demands


def echo(
    source: Endpoint,
    target: Endpoint,
    *,
    reply: bool = False,
    identifier: int = 1,
    seq: int = 1,
    payload: bytes = b"",
) -> bytes:
    request_type, reply_type = (8, 0) if source.version == 4 else (128, 129)
    body = struct.pack("!HH", identifier, seq) + payload
    return icmp(source, target, reply_type if reply else request_type, 0, body)


def icmp_error(
    source: Endpoint, target: Endpoint, about: bytes, type: int | None = None, code: int = 0
) -> bytes:
    """An error that quotes the untagged frame `about`; by default "port unreachable"."""
    if type is None:
        type, code = (3, 3) if source.version == 4 else (1, 4)
    return icmp(source, target, type, code, bytes(4) + about[14:][:520])


# Neighbour discovery and DHCP


def neighbour_solicitation(source: Endpoint, wanted: str) -> bytes:
    """A question for an address; from `::`, duplicate address detection."""
    group = IPv6Address(_ip("ff02::1:ff00:0")[:13] + _ip(wanted)[13:])
    option = b"\x01\x01" + _mac(source.mac) if any(_ip(source.ip)) else b""
    return icmp(source, multicast(str(group)), 135, 0, bytes(4) + _ip(wanted) + option)


def neighbour_advertisement(
    source: Endpoint, target: Endpoint, *, claimed: str | None = None, inner_mac: str | None = None
) -> bytes:
    """A claim to an address, by default the source's own."""
    option = b"\x02\x01" + _mac(inner_mac or source.mac)
    return icmp(source, target, 136, 0, b"\x20\0\0\0" + _ip(claimed or source.ip) + option)


def router_advertisement(source: Endpoint) -> bytes:
    return icmp(source, multicast("ff02::1"), 134, 0, struct.pack("!BBHII", 64, 0, 1800, 0, 0))


def dhcp_discover(client: Endpoint, transaction: int = 1) -> bytes:
    """A broadcast from the client's MAC and 0.0.0.0."""
    message = _bootp(1, transaction, client._replace(ip="0.0.0.0"), b"\x35\x01\x01")
    return udp(client._replace(ip="0.0.0.0"), BROADCAST, 67, 68, payload=message)


def dhcp_offer(server: Endpoint, client: Endpoint, transaction: int = 1) -> bytes:
    """An offer of the client's address, sent to its MAC."""
    options = b"\x35\x01\x02" + b"\x36\x04" + _ip(server.ip) + b"\x33\x04" + (3600).to_bytes(4)
    return udp(server, client, 68, 67, payload=_bootp(2, transaction, client, options))


def _bootp(operation: int, transaction: int, client: Endpoint, options: bytes) -> bytes:
    fields = (operation, 1, 6, transaction, _ip(client.ip), _mac(client.mac))
    fixed = struct.pack("!BBBxI8x4s8x16s192x", *fields)
    return (fixed + b"\x63\x82\x53\x63" + options + b"\xff").ljust(300, b"\0")


# Addresses and checksums


def _mac(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", ""))


def _ip(text: str) -> bytes:
    return ip_address(text).packed


def _pseudo(source: Endpoint, target: Endpoint, protocol: int, data: bytes) -> bytes:
    # The two families order and pad these fields differently, which a sum does not notice.
    return _ip(source.ip) + _ip(target.ip) + struct.pack("!HH", protocol, len(data))


def _summed(data: bytes, offset: int, pseudo_header: bytes = b"") -> bytes:
    """`data` with the Internet checksum written over the zeros at `offset`."""
    covered = pseudo_header + data + bytes(len(data) % 2)
    # 2**16 is 1 modulo 65535, so the number's remainder is the ones' complement sum of its words.
    checksum = -int.from_bytes(covered) % 0xFFFF if any(covered) else 0xFFFF
    return data[:offset] + checksum.to_bytes(2) + data[offset + 2 :]


def _crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
