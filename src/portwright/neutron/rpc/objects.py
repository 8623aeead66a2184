"""Neutron's versioned objects as they cross the wire, and the questions that fetch them.

They are read as plain dictionaries. Neutron's own classes would cost twenty times as much, and
would raise on one invalid field of one object in a reply.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from portwright.model import Rule, salvage_rule

Fields: TypeAlias = dict[str, Any]

PORT, NETWORK, GROUP, RULE = "Port", "Network", "SecurityGroup", "SecurityGroupRule"
ADDRESS_GROUP, QOS_POLICY = "AddressGroup", "QosPolicy"
TYPES = (PORT, NETWORK, GROUP, RULE, ADDRESS_GROUP, QOS_POLICY)

# The subjects of queries that do not name one object by its id.
RULES: Literal["rules"] = "rules"
EARLY_RULES: Literal["early rules"] = "early rules"
MEMBERS: Literal["members"] = "members"
PROJECT_GROUPS: Literal["groups"] = "groups"
HOSTED: Literal["hosted ports"] = "hosted ports"

_DATA, _NAME = "versioned_object.data", "versioned_object.name"
# Dictionaries that are sent as text.
_AS_JSON = ("profile", "vif_details")
_RULE_FIELDS = (
    "id",
    "direction",
    "ethertype",
    "protocol",
    "port_range_min",
    "port_range_max",
    "remote_ip_prefix",
    "remote_group_id",
    "remote_address_group_id",
)


class Query(NamedTuple):
    """One object of a type; the rules or members of a group; a project's groups; or the ports of
    one `vnic_type` that are bound here."""

    subject: str
    id: str

    def __str__(self) -> str:
        return f"{self.subject} {'' if self.subject in TYPES else 'of '}{self.id}"


@dataclass(frozen=True, slots=True)
class Resource:
    """A nested object's `fields` have its type under `object`. Only a rule has a `rule`."""

    type: str
    id: str
    revision: int
    fields: Fields
    rule: Rule | None = None

    @property
    def groups(self) -> list[str]:
        ids = self.fields.get("security_group_ids") or []
        return sorted(map(str, ids if isinstance(ids, list) else [ids]))


def read_resource(primitive: object) -> Resource:
    """Raises ValueError for what is not an object with an id."""
    fields = _plain(primitive)
    if not isinstance(fields, dict) or not isinstance(fields.get("id"), str):
        raise ValueError("it is not a versioned object with an id")
    type_, id_, revision = fields.get("object"), fields["id"], fields.get("revision_number")
    if type_ not in TYPES:
        raise ValueError(f"{id_} has the unknown type {type_!r}")
    rule = None
    # The notice of a deletion has nothing but the id.
    if type_ == RULE and (group := fields.get("security_group_id")):
        rule = salvage_rule({key: fields[key] for key in _RULE_FIELDS if key in fields})
        fields = {"security_group_id": group, "protocol": fields.get("protocol")}
    return Resource(type_, id_, revision if isinstance(revision, int) else 0, fields, rule)


def _plain(value: object) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, dict) and isinstance(data := value.get(_DATA), dict):
        fields = {key: _plain(entry) for key, entry in data.items()}
        for key in _AS_JSON:
            if isinstance(fields.get(key), str):
                with suppress(ValueError):
                    fields[key] = json.loads(fields[key] or "{}")
        return fields | {"object": value.get(_NAME)}
    return value
