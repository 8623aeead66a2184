"""Reads security group rules. This is the definition; `plain_rules` is only a shortcut.

Whatever is unreadable in a rule becomes a wildcard, which is safe only together with the error
noted for it: a strict reading refuses the file, and a lenient one gives the rule a fault.
"""

from typing import Any

from msgspec.structs import replace

from portwright.model.addresses import family_of
from portwright.model.errors import quote
from portwright.model.limits import MAX_RULES_PER_GROUP
from portwright.model.objects import DIRECTIONS, Ethertype, Rule
from portwright.model.protocols import (
    ICMP,
    ICMPV6,
    WITH_PORTS,
    in_family,
    protocol_name,
)

from .fields import (
    BOOLEAN,
    DIRECTION,
    ID,
    PREFIX,
    PROTOCOL,
    STANDARD_KEYS,
    number,
    one_of,
)
from .plain_rules import as_mapping, as_plain, read_plain
from .shapes import (
    UNREADABLE,
    ListOf,
    Nullable,
    OnlyNull,
    Path,
    Reading,
    Record,
    Scalar,
    Schema,
    Values,
    readable,
)

_LOW, _HIGH = "port_range_min", "port_range_max"
_REMOTES = ("remote_ip_prefix", "remote_group_id", "remote_address_group_id")
_ETHERTYPES: tuple[Ethertype, ...] = ("IPv4", "IPv6")


def _settle_family(values: Values, path: Path, reading: Reading) -> None:
    prefix = values.get("remote_ip_prefix")
    # Neutron derives this from the prefix. Ignoring it where it stands alone would open the rule.
    derived = values.pop("normalized_cidr", "/0")
    if prefix is None and not derived.endswith("/0"):
        reading.error((*path, "normalized_cidr"), "has no effect; write remote_ip_prefix")
    if prefix not in (None, UNREADABLE):
        family = family_of(prefix)
        if values.get("ethertype") in (None, UNREADABLE):
            values["ethertype"] = family
        elif values["ethertype"] != family:
            cause = f"{quote(prefix)} is {family}, but the ethertype is {values['ethertype']}"
            values["remote_ip_prefix"] = reading.error((*path, "remote_ip_prefix"), cause)
        if prefix.endswith("/0"):
            del values["remote_ip_prefix"]
    values.setdefault("ethertype", "IPv4")


def _settle_protocol(values: Values, path: Path, reading: Reading) -> None:
    if UNREADABLE not in (values.get("protocol"), values["ethertype"]):
        try:
            values["protocol"] = in_family(values.get("protocol"), values["ethertype"])
        except ValueError as error:
            reading.error((*path, "protocol"), str(error))


def _range_error(protocol: int | None, low: int | None, high: int | None) -> tuple[str, str] | None:
    given = _HIGH if low is None else _LOW
    if protocol is None:
        return given, "ports need a protocol, such as tcp"
    if protocol in (ICMP, ICMPV6):
        if low is None:
            return _HIGH, f"an ICMP code needs a type in {_LOW}"
        if low > 255:
            return _LOW, f"ICMP type {low} is not between 0 and 255"
        if high is not None and high > 255:
            return _HIGH, f"ICMP code {high} is not between 0 and 255"
    elif protocol not in WITH_PORTS:
        return given, f"protocol {protocol_name(protocol)} has no ports"
    elif low is None or high is None:
        return given, f"give both {_LOW} and {_HIGH}, or neither"
    elif low == 0:
        return _LOW, "0 is not a port; for all ports, leave the range out"
    elif low > high:
        return _HIGH, f"{high} is below {_LOW}, {low}"
    return None


def _settle_range(values: Values, path: Path, reading: Reading) -> None:
    protocol, low, high = values.get("protocol"), values.pop(_LOW, None), values.pop(_HIGH, None)
    if (low is None and high is None) or UNREADABLE in (protocol, low, high):
        return
    if error := _range_error(protocol, low, high):
        reading.error((*path, error[0]), error[1])
    elif (low, high) != (1, 65535):
        values[_LOW], values[_HIGH] = low, high


def _settle_remote(values: Values, path: Path, reading: Reading) -> None:
    given = [key for key in _REMOTES if key in values]
    if len(given) > 1:
        reading.error((*path, given[1]), f"a rule has one remote, and this one has {given[0]} too")
        values.update(dict.fromkeys(given, UNREADABLE))


def _settle(values: Values, path: Path, reading: Reading) -> Values:
    for step in (_settle_family, _settle_protocol, _settle_range, _settle_remote):
        step(values, path, reading)
    return values


def _text_or_none(raw: object) -> str | None:
    return raw if isinstance(raw, str) else None


RULE = Record(
    {
        "id": Nullable(ID),
        "direction": DIRECTION,
        "ethertype": OnlyNull(one_of(*_ETHERTYPES)),
        "protocol": OnlyNull(PROTOCOL),
        _LOW: OnlyNull(number(0, 65535)),
        _HIGH: OnlyNull(number(0, 65535)),
        "remote_ip_prefix": OnlyNull(PREFIX),
        "remote_group_id": OnlyNull(ID),
        "remote_address_group_id": OnlyNull(ID),
        "action": one_of("allow", "deny"),
        "provider": OnlyNull(BOOLEAN),
        "security_group_id": Nullable(ID),
        "normalized_cidr": Nullable(Scalar(_text_or_none, type="string")),
    },
    _settle,
    required=["direction"],
    ignored=[*STANDARD_KEYS, "belongs_to_default_sg", "project_id", "tenant_id"],
)


def read_rule(raw: object, group_id: object, path: Path, reading: Reading) -> list[Rule]:
    """One rule; but several for a deny whose direction or ethertype could be any."""
    since = len(reading.errors)
    values = RULE.read(raw, path, reading)
    if values is UNREADABLE:
        values = dict.fromkeys(("direction", "ethertype", "action"), UNREADABLE)
    owner = values.pop("security_group_id", group_id)
    if isinstance(group_id, str) and owner not in (group_id, UNREADABLE):
        reading.error((*path, "security_group_id"), f"names another group, {quote(owner)}")
    if values.get("action") is UNREADABLE:
        values["action"] = "deny"
    direction, ethertype = values.pop("direction"), values.pop("ethertype")
    fault = reading.take_fault(since, path, raw)
    rules = [
        Rule(each_direction, each_ethertype, **readable(values), fault=fault)
        for each_direction in (DIRECTIONS if direction is UNREADABLE else (direction,))
        for each_ethertype in (_ETHERTYPES if ethertype is UNREADABLE else (ethertype,))
    ]
    if ethertype is UNREADABLE and values.get("protocol") == ICMP:
        rules = [replace(rule, protocol=in_family(ICMP, rule.ethertype)) for rule in rules]
    return rules if values.get("action") == "deny" and not reading.strict else rules[:1]


class RuleList:
    """The shape of a group's list of rules.

    Passes a group's entries on unread, since reading them takes the group's id.
    """

    _list = ListOf(RULE, MAX_RULES_PER_GROUP)

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        return self._list.entries(raw, path, reading)

    def schema(self) -> Schema:
        return self._list.schema()


def read_rules(
    entries: list[Any], group_id: object, path: Path, reading: Reading
) -> tuple[Rule, ...]:
    rules: list[Rule] = []
    plain = as_plain(entries)
    for index, entry in enumerate(plain or entries):
        if plain and (rule := read_plain(entry, group_id)):
            rules.append(rule)
        else:
            raw = as_mapping(entry) if plain else entry
            rules += read_rule(raw, group_id, (*path, index), reading)
    if reading.strict:
        _refuse_repeated_ids(rules, path, reading)
    return tuple(rules)


def _refuse_repeated_ids(rules: list[Rule], path: Path, reading: Reading) -> None:
    first: dict[str, int] = {}
    for index, rule in enumerate(rules):
        if rule.id is not None and first.setdefault(rule.id, index) != index:
            cause = f"{quote(rule.id)} is also the id of {path[-1]}[{first[rule.id]}]"
            reading.error((*path, index, "id"), cause)
