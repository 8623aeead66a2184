"""Reads MAC addresses, IP addresses and prefixes into their one canonical text.

A spelling that other programs read in more than one way is refused, not guessed at.
"""

import re
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton

from .errors import quote
from .objects import Ethertype
from .scalars import text

_MAC = re.compile(
    r"[0-9a-f]{2}([:-]?)(?:[0-9a-f]{2}\1){4}[0-9a-f]{2}|(?:[0-9a-f]{4}\.){2}[0-9a-f]{4}"
)
# By the size of an address in bytes, and then by the length as it is written.
HOST_BITS = {
    size: {str(length): (1 << size * 8 - length) - 1 for length in range(size * 8 + 1)}
    for size in (4, 16)
}


def family_of(address: str) -> Ethertype:
    return "IPv6" if ":" in address else "IPv4"


def mac_address(raw: object, *, multicast: bool = False) -> str:
    given = text(raw).strip().lower()
    if not _MAC.fullmatch(given):
        raise ValueError(f"{quote(raw)} is not a MAC address, such as fa:16:3e:00:00:01")
    octets = bytes.fromhex(re.sub("[-:.]", "", given))
    if octets[0] & 1 and not multicast:
        raise ValueError(f"{quote(raw)} is a multicast address, which no interface can have")
    if not any(octets):
        raise ValueError(f"{quote(raw)} is the zero address, which no interface can have")
    return octets.hex(":")


def host_address(raw: object) -> str:
    given = text(raw).strip()
    if "/" in given:
        raise ValueError(f"{quote(raw)} is a prefix; write one address, without a length")
    packed = _pack(given)
    multicast = packed[0] >> 4 == 0xE if len(packed) == 4 else packed[0] == 0xFF
    if multicast or not any(packed) or packed == b"\xff" * 4:
        raise ValueError(f"{quote(raw)} is not a unicast address")
    return _unpack(packed)


def host_or_zero(raw: object) -> str:
    """A host's address, or all zeros, which is "on this link" as a next hop and "none" for DNS."""
    return given if (given := text(raw).strip()) in ("0.0.0.0", "::") else host_address(raw)


def prefix(raw: object) -> str:
    """A bare address is one host, and host bits are masked."""
    address, slash, length = text(raw).strip().partition("/")
    packed = _pack(address)
    size = len(packed)
    if not slash:
        length = str(size * 8)
    if (host_bits := HOST_BITS[size].get(length)) is None:
        raise ValueError(f"the length in {quote(raw)} is not a number from 0 to {size * 8}")
    return f"{_unpack((int.from_bytes(packed) & ~host_bits).to_bytes(size))}/{length}"


def _pack(address: str) -> bytes:
    try:
        return inet_pton(AF_INET6 if ":" in address else AF_INET, address)
    except (OSError, ValueError):
        hint = ""
        if "%" in address:
            hint = ": a zone id means nothing to a switch"
        elif "." in address and re.search(r"(^|\.)0[0-9]", address):
            hint = ": some programs read a leading zero as octal, so leave it out"
        raise ValueError(f"{quote(address)} is not an IP address{hint}") from None


def _unpack(packed: bytes) -> str:
    return inet_ntop(AF_INET if len(packed) == 4 else AF_INET6, packed)
