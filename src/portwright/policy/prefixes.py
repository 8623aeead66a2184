"""IP prefixes as integers. `ipaddress` takes ten times as long, once for every rule."""

from socket import AF_INET, AF_INET6, inet_ntop, inet_pton

from msgspec import Struct

WIDTH = {4: 32, 6: 128}


class Prefix(Struct, frozen=True, order=True, gc=False):
    """An IPv4 or IPv6 network. `address` has no host bits."""

    version: int
    address: int
    length: int

    @property
    def mask(self) -> int:
        return ((1 << self.length) - 1) << (WIDTH[self.version] - self.length)

    @property
    def multicast(self) -> bool:
        return self.address >> 28 == 0xE if self.version == 4 else self.address >> 120 == 0xFF

    @property
    def host(self) -> str:
        """The first address, as text."""
        family = AF_INET if self.version == 4 else AF_INET6
        return inet_ntop(family, self.address.to_bytes(WIDTH[self.version] // 8))

    def overlaps(self, other: "Prefix") -> bool:
        if self.version != other.version:
            return False
        free = WIDTH[self.version] - min(self.length, other.length)
        return (self.address ^ other.address) >> free == 0

    def covers(self, other: "Prefix") -> bool:
        return self.length <= other.length and self.overlaps(other)

    def __str__(self) -> str:
        return f"{self.host}/{self.length}"


EVERYWHERE = {4: Prefix(4, 0, 0), 6: Prefix(6, 0, 0)}


def parse_prefix(text: str) -> Prefix:
    """Reads an address or a prefix, and masks its host bits."""
    host, slash, size = text.partition("/")
    version, family, width = (6, AF_INET6, 128) if ":" in host else (4, AF_INET, 32)
    try:
        address = int.from_bytes(inet_pton(family, host))
        free = width - int(size) if slash else 0
    except (OSError, ValueError):
        free = -1
    if not 0 <= free <= width:
        raise ValueError(f"{text!r} is not an IP address or prefix")
    return Prefix(version, address >> free << free, width - free)


def parse_mac(text: str) -> int:
    return int(text.replace(":", ""), 16)


def format_mac(mac: int) -> str:
    return mac.to_bytes(6).hex(":")


def is_multicast(mac: int) -> bool:
    return bool(mac >> 40 & 1)


def link_local(mac: int) -> Prefix:
    """The EUI-64 link-local address that a guest derives from `mac`."""
    flipped = mac ^ 1 << 41
    identifier = (flipped >> 24) << 40 | 0xFFFE << 24 | flipped & 0xFFFFFF
    return Prefix(6, 0xFE80 << 112 | identifier, 128)
