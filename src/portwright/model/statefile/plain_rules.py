"""A shortcut for plainly spelt rules, which are nearly all the bulk of a large state.

It may decline any rule, and `rules` then reads that one. It never reports an error, and what it
accepts, it reads exactly as `rules` does.
"""

from socket import AF_INET, AF_INET6, inet_ntop, inet_pton
from typing import Any, get_args

import msgspec
from msgspec import UNSET, Struct, UnsetType

from portwright.model.addresses import HOST_BITS
from portwright.model.limits import MAX_ID_LENGTH
from portwright.model.objects import Direction, Ethertype, Rule, RuleAction
from portwright.model.protocols import (
    ICMP,
    ICMPV6,
    IPV6_ONLY,
    PROTOCOLS,
    WITH_PORTS,
    parse_protocol,
)


class PlainRule(Struct, forbid_unknown_fields=True, gc=False):
    """A rule as msgspec decodes it, before it is checked.

    Absent is not null here: encoded again, a rule has just the keys that it came with.
    """

    direction: Direction
    ethertype: Ethertype | UnsetType = UNSET
    protocol: int | str | UnsetType | None = UNSET
    port_range_min: int | UnsetType | None = UNSET
    port_range_max: int | UnsetType | None = UNSET
    remote_ip_prefix: str | UnsetType | None = UNSET
    remote_group_id: str | UnsetType | None = UNSET
    remote_address_group_id: str | UnsetType | None = UNSET
    action: RuleAction | UnsetType = UNSET
    provider: bool | UnsetType = UNSET
    id: str | UnsetType | None = UNSET
    security_group_id: str | UnsetType = UNSET
    normalized_cidr: str | UnsetType | None = UNSET
    belongs_to_default_sg: bool | UnsetType | None = UNSET
    created_at: str | UnsetType | None = UNSET
    description: str | UnsetType | None = UNSET
    project_id: str | UnsetType | None = UNSET
    revision_number: int | UnsetType | None = UNSET
    standard_attr_id: int | UnsetType | None = UNSET
    tags: tuple[str, ...] | UnsetType = UNSET
    tenant_id: str | UnsetType | None = UNSET
    updated_at: str | UnsetType | None = UNSET


def _protocol_table(ethertype: Ethertype) -> dict[object, int | None]:
    table: dict[object, int | None] = {UNSET: None, None: None, "any": None}
    for name, number in PROTOCOLS.items():
        if ethertype == "IPv6" or number not in IPV6_ONLY:
            table[name] = table[number] = table[str(number)] = parse_protocol(name, ethertype)
    return table


_PROTOCOLS = {ethertype: _protocol_table(ethertype) for ethertype in get_args(Ethertype)}
_IPV4_HOST_BITS, _IPV6_HOST_BITS = HOST_BITS[4], HOST_BITS[16]
_from_bytes = int.from_bytes


def as_plain(entries: list[Any]) -> list[PlainRule] | None:
    if entries and type(entries[0]) is PlainRule:
        return entries
    try:
        return msgspec.convert(entries, list[PlainRule])
    except (msgspec.ValidationError, UnicodeError):
        return None


def as_mapping(plain: Struct) -> dict[str, Any]:
    return {
        key: value for key, value in msgspec.structs.asdict(plain).items() if value is not UNSET
    }


def read_plain(plain: PlainRule, group_id: object) -> Rule | None:
    # One function, since each call would add a tenth to the time that a rule takes.
    family: Ethertype
    prefix, ethertype = plain.remote_ip_prefix, plain.ethertype
    try:
        if prefix is UNSET or prefix is None:
            prefix, family = None, "IPv4" if ethertype is UNSET else ethertype
            if plain.normalized_cidr is not UNSET and plain.normalized_cidr is not None:
                return None
        else:
            address, _, length = prefix.partition("/")
            if ":" in address:
                family, packed = "IPv6", inet_pton(AF_INET6, address)
                if _from_bytes(packed) & _IPV6_HOST_BITS[length]:
                    return None
                if inet_ntop(AF_INET6, packed) != address:
                    return None
            else:
                family = "IPv4"
                if _from_bytes(inet_pton(AF_INET, address)) & _IPV4_HOST_BITS[length]:
                    return None
            if ethertype is not UNSET and ethertype != family:
                return None
            if length == "0":
                prefix = None
        protocol = _PROTOCOLS[family][plain.protocol]
    except (KeyError, OSError, ValueError):
        return None

    low, high = plain.port_range_min, plain.port_range_max
    if high is UNSET:
        high = None
    if low is UNSET or low is None:
        low = None
        if high is not None:
            return None
    elif protocol in WITH_PORTS:
        if high is None or not 0 < low <= high <= 65535 or high - low == 65534:
            return None
    elif protocol not in (ICMP, ICMPV6) or not (0 <= low <= 255 and 0 <= (high or 0) <= 255):
        return None

    group, address_group, id_ = plain.remote_group_id, plain.remote_address_group_id, plain.id
    if group is UNSET or group is None:
        group = None
    elif prefix or not _is_plain_id(group):
        return None
    if address_group is UNSET or address_group is None:
        address_group = None
    elif prefix or group or not _is_plain_id(address_group):
        return None
    if id_ is UNSET or id_ is None:
        id_ = None
    elif not _is_plain_id(id_):
        return None
    if plain.security_group_id is not UNSET and plain.security_group_id != group_id:
        return None
    action: RuleAction = "deny" if plain.action == "deny" else "allow"
    return Rule(
        plain.direction, family, protocol, low, high, prefix, group, address_group,
        action, plain.provider is True, id_,
    )  # fmt: skip


def _is_plain_id(text: str) -> bool:
    return type(text) is str and 0 < len(text) <= MAX_ID_LENGTH and text.isprintable()
