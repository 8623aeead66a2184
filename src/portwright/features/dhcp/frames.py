"""Takes UDP and ICMPv6 out of Ethernet frames, and puts them in."""

from ipaddress import IPv6Address
from socket import AF_INET, AF_INET6, inet_pton
from struct import pack
from typing import NamedTuple

UDP, ICMPV6 = 17, 58
_IPV4, _IPV6 = b"\x08\x00", b"\x86\xdd"
_LINK_LOCAL = IPv6Address("fe80::").packed[:8]


class Malformed(ValueError):
    """A guest sent something that is not a whole request."""


class Address(NamedTuple):
    """One end of a packet: a MAC address, and an IPv4 or IPv6 address."""

    mac: bytes
    ip: bytes


def packed(address: str) -> bytes:
    return inet_pton(AF_INET6 if ":" in address else AF_INET, address)


def eui64(mac: bytes, prefix: bytes = _LINK_LOCAL) -> bytes:
    """The IPv6 address that a guest makes from its MAC. Without a prefix it is link-local."""
    return prefix[:8] + bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]


def read_udp(frame: bytes) -> tuple[Address, bytes]:
    """The sender and the payload. The checksum may be left to a NIC, so it is not checked."""
    ethertype, packet = frame[12:14], frame[14:]
    if ethertype == _IPV4 and len(packet) >= 20:
        is_fragment = int.from_bytes(packet[6:8]) & 0x3FFF
        protocol, source, start = packet[9], packet[12:16], (packet[0] & 0xF) * 4
    elif ethertype == _IPV6 and len(packet) >= 40:
        is_fragment, protocol, source, start = 0, packet[6], packet[8:24], 40
    else:
        raise Malformed("it is not IP")
    datagram = packet[start:]
    length = int.from_bytes(datagram[4:6])
    if is_fragment or protocol != UDP or not 8 <= length <= len(datagram):
        raise Malformed("it is not a whole UDP datagram")
    return Address(frame[6:12], source), datagram[8:length]


def udp(source: Address, target: Address, ports: tuple[int, int], payload: bytes) -> bytes:
    datagram = pack("!HHHH", *ports, 8 + len(payload), 0) + payload
    return _ip(source, target, UDP, datagram, checksum_at=6)


def icmpv6(source: Address, target: Address, type_: int, body: bytes) -> bytes:
    return _ip(source, target, ICMPV6, pack("!BBH", type_, 0, 0) + body, checksum_at=2)


def _ip(source: Address, target: Address, protocol: int, data: bytes, checksum_at: int) -> bytes:
    ends = source.ip + target.ip
    checksum = _checksum(ends + pack("!HH", protocol, len(data)) + data)
    data = data[:checksum_at] + checksum + data[checksum_at + 2 :]
    if len(source.ip) == 4:
        start = pack("!BBHIBB", 0x45, 0, 20 + len(data), 0, 64, protocol)
        header = _IPV4 + start + _checksum(start + ends)
    else:
        # Neighbour discovery accepts only a hop limit of 255.
        header = _IPV6 + pack("!IHBB", 6 << 28, len(data), protocol, 255)
    return target.mac + source.mac + header + ends + data


def _checksum(data: bytes) -> bytes:
    """The Internet checksum. The sum of 16-bit words with carry is the remainder by 0xFFFF."""
    return (0xFFFF - int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)
