"""Recognises each entry, gives its fields the API's names, and gathers the objects by id."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, get_args

import msgspec

from portwright.model import (
    NOUNS,
    AddressGroup,
    Kind,
    Network,
    Port,
    QosPolicy,
    QosRule,
    Rule,
    SecurityGroup,
    StateObject,
    Subnet,
    parse_leniently,
    parse_rule_leniently,
)
from portwright.model.errors import quote
from portwright.model.scalars import identifier, suggestion
from portwright.model.statefile.rules import RULE
from portwright.model.statefile.shapes import Reading

from .entries import Entry
from .listings import is_listing, read_row

# What the client, and its SDK, call the API's fields.
_RENAMED = {
    "ether_type": "ethertype",
    "security_group_ids": "security_groups",
    "binding_host_id": "binding:host_id",
    "binding_vnic_type": "binding:vnic_type",
    "is_admin_state_up": "admin_state_up",
    "is_dhcp_enabled": "enable_dhcp",
    "is_port_security_enabled": "port_security_enabled",
    "provider_network_type": "provider:network_type",
    "provider_physical_network": "provider:physical_network",
    "provider_segmentation_id": "provider:segmentation_id",
}
_RULE_KEYS = {*RULE.fields, *RULE.ignored, "location", "name"}
# `rule show -c` can leave any of these out, and each would then be a wildcard.
_MATCH = ("protocol", "port_range_min", "port_range_max", "remote_ip_prefix", "remote_group_id")
_KEPT = {
    cls.section: {field.encode_name for field in msgspec.structs.fields(cls)} - {"fault"}
    | {"tenant_id"}
    for cls in (Network, Subnet, AddressGroup, SecurityGroup, QosPolicy, Port)
}
# A binding is between a port and the host that it was on.
_KEPT["ports"] -= {"binding:vif_type", "binding:vif_details", "binding:profile"}
_RULES = "security_group_rules"
_SEGMENT = ("provider:network_type", "provider:physical_network", "provider:segmentation_id")
_LISTS = (
    _RULES,
    "fixed_ips",
    "allowed_address_pairs",
    "security_groups",
    "addresses",
    "rules",
    "dns_nameservers",
    "host_routes",
)
_QOS_TYPES = tuple(rule.__struct_config__.tag for rule in get_args(QosRule))


class Collection:
    """The objects that have been found in the input so far.

    `loose` are rules that came without their group, each with its caveat.
    """

    def __init__(self, group: str | None, *, wide_icmp: bool) -> None:
        self.objects: dict[Kind, dict[str, Any]] = {kind: {} for kind in _KEPT}
        self.loose: dict[str, dict[Rule, str | None]] = defaultdict(dict)
        self.warnings: list[str] = []
        self._group = group
        self._wide_icmp = wide_icmp

    def add(self, entry: Entry) -> None:
        """Raises `InvalidState`."""
        if is_listing(entry):
            self._add_rule(entry, *read_row(entry, wide_icmp=self._wide_icmp))
            return
        fields = _renamed(entry.fields)
        kind: Any = entry.kind or _kind_of(entry, fields)
        if kind != _RULES:
            self._add_object(entry, kind, fields)
        elif missing := [key for key in _MATCH if key not in fields]:
            raise entry.refuse(f"the rule lacks {', '.join(missing)}; print all of its fields")
        else:
            self._add_rule(entry, fields, None)

    def _add_rule(self, entry: Entry, fields: dict[str, Any], caveat: str | None) -> None:
        if (group := fields.pop("security_group_id", None) or self._group) is None:
            raise entry.refuse("the rules do not say whose they are; name their group with --group")
        try:
            group = identifier(group)
        except ValueError as error:
            raise entry.refuse(f"the rule's group: {error}") from None
        rules = self.loose[group]
        if (rule := self._rule(entry, group, fields)) is not None:
            rules[rule] = caveat if rules.get(rule, caveat) else None

    def _rule(self, entry: Entry, group: object, fields: object) -> Rule | None:
        if not isinstance(fields, dict):
            raise entry.refuse(f"a rule of group {quote(group)} is {quote(fields)}")
        fields = _renamed(fields)
        name = f"rule {fields.get('id') or 'without an id'} of group {group}"
        for key in fields.keys() - _RULE_KEYS:
            hint = suggestion(key, _RULE_KEYS)
            raise entry.refuse(
                f"{name} has {quote(key)}, which might narrow it but is unknown{hint}"
            )
        rule = parse_rule_leniently(fields)
        if rule.fault is None:
            return rule
        if rule.action == "deny" or _is_damaged(fields):
            raise entry.refuse(f"{name}: {rule.fault}")
        self.warnings.append(f"{entry.file}: {name} is left out: {rule.fault}")
        return None

    def _add_object(self, entry: Entry, kind: Kind, fields: dict[str, Any]) -> None:
        if kind == "security_groups" and "rules" in fields:
            fields[_RULES] = fields.pop("rules")
        kept = {key: value for key, value in fields.items() if key in _KEPT[kind]}
        try:
            name = f"{NOUNS[kind]} {identifier(kept.get('id'))}"
        except ValueError:
            raise entry.refuse(f"this {NOUNS[kind]} has no id; print all of its fields") from None
        for key in _LISTS:
            if not isinstance(kept.get(key) or [], list):
                remedy = "use the API's JSON, or a newer client"
                raise entry.refuse(f"{name} has {key} as text, which loses facts; {remedy}")
        rules = [self._rule(entry, kept["id"], raw) for raw in kept.pop(_RULES, None) or ()]
        self._simplify(name, kept)
        value: StateObject = parse_leniently(kind, kept)
        if value.fault is not None:
            raise entry.refuse(f"{name}: {value.fault}")
        if isinstance(value, SecurityGroup):
            value = msgspec.structs.replace(value, rules=in_order(filter(None, rules)))
        if self.objects[kind].setdefault(value.id, value) != value:
            raise entry.refuse(f"{name} appears twice in the input, and the two differ")

    def _simplify(self, name: str, fields: dict[str, Any]) -> None:
        """Leaves out what Portwright lacks, and what has no bearing on a verdict."""
        if (type_ := fields.get(_SEGMENT[0])) in ("geneve", "gre"):
            self.warnings.append(f"{name} is of type {type_}, and becomes a local network")
            fields |= dict.fromkeys(_SEGMENT)
        for rule in list(fields.get("rules") or ()):
            if isinstance(rule, dict) and rule.get("type") not in _QOS_TYPES:
                self.warnings.append(f"{name} is imported without its {rule.get('type')} rule")
                fields["rules"].remove(rule)


def _is_damaged(rule: dict[str, Any]) -> bool:
    """Whether a value is wrong by itself. An old database has only rules whose values disagree."""
    reading = Reading(strict=False)
    for key in rule.keys() & RULE.fields:
        RULE.fields[key].read(rule[key], (key,), reading)
    return bool(reading.errors) or "direction" not in rule


def in_order(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """Neutron's order is arbitrary. This one reads well, and makes two imports comparable."""

    def key(rule: Rule) -> tuple[object, ...]:
        match = rule.protocol or 0, rule.port_range_min or 0, rule.port_range_max or 0
        return rule.direction != "ingress", rule.ethertype, match, rule.id or ""

    return tuple(sorted(rules, key=key))


def _renamed(fields: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED.get(key, key): value for key, value in fields.items()}


def _kind_of(entry: Entry, fields: dict[str, Any]) -> str:
    for kind, keys in (
        ("ports", {"mac_address", "network_id"}),
        ("subnets", {"cidr", "network_id"}),
        (_RULES, {"direction"}),
        ("address_groups", {"addresses"}),
        ("networks", {"subnets"}),
        ("networks", {"provider:network_type"}),
        ("qos_policies", {"rules", "is_default"}),
        ("security_groups", {"rules"}),
        ("security_groups", {_RULES}),
    ):
        if keys <= fields.keys():
            return kind
    if "ID" in fields:
        cause = "this listing leaves out too much; use `show ID -f json` on each of its objects"
    elif "heat_template_version" in fields:
        cause = "this is a Heat template; import its stack's objects with `show ID -f json`"
    elif "NeutronError" in fields or "error" in fields:
        cause = "this is an error from the server, and not an object"
    else:
        cause = "this is not a whole security group, rule, port, network or other known object"
    raise entry.refuse(cause)
