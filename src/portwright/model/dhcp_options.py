"""Reads a port's `extra_dhcp_opts`, which Neutron spells as dnsmasq does, into codes and bytes."""

import re
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address
from typing import NamedTuple

from .errors import quote
from .objects import DhcpOption
from .scalars import integer, suggestion

# Not an option on the wire: it stands for the header's address of the boot server, as in Ironic.
NEXT_SERVER = 255

_IPXE_TAG = re.compile(r"(?:tag:)?(!?)(?:ipxe6?|175),")
_LABEL = re.compile(r"[A-Za-z0-9_-]{1,63}")
_HEX = re.compile(r"[0-9A-Fa-f]{2}(:[0-9A-Fa-f]{2})+")
_LONGEST = 255


class EncodedOption(NamedTuple):
    """A DHCP option as it is sent. An empty `value` means that the option is left out.

    `ipxe` is True or False if the option is only for iPXE, or only for other clients.
    """

    code: int
    value: bytes
    ipxe: bool | None = None


def encode_domains(names: Iterable[str]) -> bytes:
    """Names in the form that DNS uses, without compression. Raises ValueError."""
    encoded = b""
    for name in names:
        labels = name.removesuffix(".").split(".")
        if len(name) > 253 or not all(map(_LABEL.fullmatch, labels)):
            raise ValueError(f"{quote(name)} is not a domain name")
        encoded += b"".join(bytes([len(label)]) + label.encode() for label in labels) + b"\0"
    return encoded


def encode_routes(routes: Iterable[tuple[str, str]]) -> bytes:
    """Pairs of destination and next hop, as RFC 3442 has them. Raises ValueError."""
    encoded = b""
    for destination, hop in routes:
        network = IPv4Network(destination, strict=False)
        significant = network.network_address.packed[: (network.prefixlen + 7) // 8]
        encoded += bytes([network.prefixlen]) + significant + IPv4Address(hop).packed
    return encoded


def _words(text: str) -> list[str]:
    return [word.strip("[]") for word in re.split(r"[,;\s]+", text) if word]


def _ipv4(text: str) -> bytes:
    return IPv4Address(text).packed


def _ipv4s(text: str) -> bytes:
    return b"".join(map(_ipv4, _words(text)))


def _ipv6s(text: str) -> bytes:
    return b"".join(IPv6Address(word).packed for word in _words(text))


def _ntp_servers(text: str) -> bytes:
    return b"".join(b"\0\1\0\x10" + _ipv6s(word) for word in _words(text))


def _domains(text: str) -> bytes:
    return encode_domains(_words(text))


def _routes(text: str) -> bytes:
    if len(words := _words(text)) % 2:
        raise ValueError("expected pairs of a destination and a next hop")
    return encode_routes(zip(words[::2], words[1::2], strict=True))


def _number(size: int, lowest: int = 0) -> Callable[[str], bytes]:
    return lambda text: integer(text, lowest, 256**size - 1).to_bytes(size)


def _text(text: str) -> bytes:
    return text.removeprefix('"').removesuffix('"').encode()


def _parameters(text: str) -> bytes:
    return b"".join(len(each).to_bytes(2) + each for each in map(_text, text.split(",")))


def _opaque(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", "")) if _HEX.fullmatch(text) else _text(text)


_OPTIONS: dict[int, dict[str, tuple[int, Callable[[str], bytes]]]] = {
    4: {
        "netmask": (1, _ipv4),
        "router": (3, _ipv4s),
        "dns-server": (6, _ipv4s),
        "log-server": (7, _ipv4s),
        "lpr-server": (9, _ipv4s),
        "hostname": (12, _text),
        "domain-name": (15, _text),
        "swap-server": (16, _ipv4),
        "root-path": (17, _text),
        "ip-forward-enable": (19, _number(1)),
        "default-ttl": (23, _number(1, 1)),
        "mtu": (26, _number(2, 68)),
        "broadcast": (28, _ipv4),
        "router-discovery": (31, _number(1)),
        "arp-timeout": (35, _number(4)),
        "tcp-ttl": (37, _number(1, 1)),
        "tcp-keepalive": (38, _number(4)),
        "nis-domain": (40, _text),
        "nis-server": (41, _ipv4s),
        "ntp-server": (42, _ipv4s),
        "vendor-encap": (43, _opaque),
        "netbios-ns": (44, _ipv4s),
        "netbios-nodetype": (46, _number(1)),
        "lease-time": (51, _number(4, 1)),
        "t1": (58, _number(4)),
        "t2": (59, _number(4)),
        "vendor-class": (60, _text),
        "tftp-server": (66, _text),
        "bootfile-name": (67, _text),
        "domain-search": (119, _domains),
        "classless-static-route": (121, _routes),
        "tftp-server-address": (150, _ipv4s),
        "path-prefix": (210, _text),
        "ms-classless-static-route": (249, _routes),
        "wpad": (252, _text),
        "server-ip-address": (NEXT_SERVER, _ipv4),
    },
    6: {
        "dns-server": (23, _ipv6s),
        "domain-search": (24, _domains),
        "nis-server": (27, _ipv6s),
        "sntp-server": (31, _ipv6s),
        "information-refresh-time": (32, _number(4)),
        "ntp-server": (56, _ntp_servers),
        "bootfile-url": (59, _text),
        "bootfile-param": (60, _parameters),
    },
}
# These carry the exchange itself, so an operator's value would break it.
_RESERVED = {4: (50, 52, 53, 54, 55, 57, 61, 82), 6: range(1, 15)}


def encode_option(option: DhcpOption) -> EncodedOption:
    """Raises ValueError, whose text starts with the field that is wrong."""
    if (known := _OPTIONS.get(option.ip_version)) is None:
        raise ValueError("ip_version: is neither 4 nor 6")
    name, ipxe = option.opt_name.strip().lower().replace("_", "-"), None
    if tag := _IPXE_TAG.match(name):
        name, ipxe = name[tag.end() :], not tag[1]
    name = re.sub("^option6?:", "", name)
    if name in known:
        code, encode = known[name]
    elif re.fullmatch("[0-9]{1,5}", name) and 0 < int(name) < (
        256 if option.ip_version == 4 else 2**16
    ):
        code = int(name)
        encode = dict(known.values()).get(code, _opaque)
    else:
        hint = suggestion(name, known) or "; give its number"
        raise ValueError(f"opt_name: unknown DHCPv{option.ip_version} option {quote(name)}{hint}")
    if code in _RESERVED[option.ip_version]:
        raise ValueError(f"opt_name: option {code} is part of the protocol, and cannot be set")
    try:
        value = encode(text) if (text := option.opt_value.strip()) else b""
    except ValueError as error:
        raise ValueError(f"opt_value: {error}") from None
    if len(value) > _LONGEST:
        raise ValueError(f"opt_value: longer than the limit of {_LONGEST} bytes")
    return EncodedOption(code, value, ipxe)
