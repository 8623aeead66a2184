"""Neutron's versioned objects as they cross the wire, and the queries that fetch them.

They are read as plain dictionaries. Neutron's own classes would cost twenty times as much, and
would raise on one invalid field of one object in a reply.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from portwright.model import Rule, parse_rule_leniently

Fields: TypeAlias = dict[str, Any]

PORT, NETWORK, GROUP, RULE = "Port", "Network", "SecurityGroup", "SecurityGroupRule"
ADDRESS_GROUP = "AddressGroup"
# The types that the core reads, in their versions of Neutron 22. Later servers can send these too.
OLDEST_VERSIONS = {PORT: "1.7", NETWORK: "1.1", GROUP: "1.5", RULE: "1.2", ADDRESS_GROUP: "1.2"}

# Columns that queries filter by.
ID, OF_GROUP, IN_GROUP, OF_PROJECT = "id", "security_group_id", "security_group_ids", "project_id"
# These are no columns. Each stands for a call that `sync.fetcher` describes.
EARLY, STATELESS, HOSTED = "early", "stateless", "hosted"

_DATA, _NAME = "versioned_object.data", "versioned_object.name"
_VERSION = "versioned_object.version"
# Dictionaries that are sent as text.
_AS_JSON = ("profile", "vif_details", "resource_versions")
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
_DESCRIPTIONS = {
    OF_GROUP: "rules of",
    IN_GROUP: "members of",
    EARLY: "early rules of",
    STATELESS: "statefulness of",
    HOSTED: "hosted ports of",
}


class Query(NamedTuple):
    """A question to the server: the objects of one type that have `value` in `column`."""

    type: str
    value: str
    column: str = ID

    def __str__(self) -> str:
        subject = self.type if self.column == ID else f"{self.type} with {self.column}"
        return f"{_DESCRIPTIONS.get(self.column, subject)} {self.value}"


def rules_of(group: str) -> Query:
    return Query(RULE, group, OF_GROUP)


def members_of(group: str) -> Query:
    return Query(PORT, group, IN_GROUP)


@dataclass(frozen=True, slots=True)
class Resource:
    """One of Neutron's objects, with its `fields` as the server sent them.

    A nested object is a dictionary with its type under `object`. `id` is empty for the types
    that have none, such as SubPort. Only a security group rule has a `rule`.
    """

    type: str
    id: str
    revision: int
    fields: Fields
    rule: Rule | None = None
    version: tuple[int, ...] = ()

    @property
    def groups(self) -> list[str]:
        ids = self.fields.get(IN_GROUP) or []
        return sorted(map(str, ids if isinstance(ids, list) else [ids]))

    def pick(self, *keys: str) -> Fields:
        """Those of these fields that have a value."""
        return pick(self.fields, *keys)


def pick(fields: Fields, *keys: str) -> Fields:
    return {key: fields[key] for key in keys if fields.get(key) not in (None, "")}


def parse_version(text: object) -> tuple[int, ...]:
    """Anything but a version such as "1.10" gives the empty tuple."""
    parts = str(text).split(".")
    return tuple(map(int, parts)) if len(parts) == 2 and all(map(str.isdecimal, parts)) else ()


def read_resource(primitive: object) -> Resource:
    """Raises ValueError for what is not a versioned object, or lacks an id that its type has."""
    if not isinstance(primitive, dict) or not isinstance(data := primitive.get(_DATA), dict):
        raise ValueError("it is not a versioned object")
    type_, id_ = str(primitive.get(_NAME)), data.get("id", "")
    if not isinstance(id_, str) or (not id_ and type_ in OLDEST_VERSIONS):
        raise ValueError("it is not a versioned object with an id")
    revision, rule = data.get("revision_number"), None
    # The notice of a deletion has nothing but the id.
    if type_ == RULE and (group := data.get(OF_GROUP)):
        rule = parse_rule_leniently({key: data[key] for key in _RULE_FIELDS if key in data})
        fields = {OF_GROUP: group, "protocol": data.get("protocol")}
    elif type_ == GROUP:
        # A pushed group carries all of its rules, and each of those is pushed by itself too.
        fields = {key: data[key] for key in ("id", "name", OF_PROJECT, "stateful") if key in data}
    else:
        fields = _plain(primitive)
    version = parse_version(primitive.get(_VERSION))
    return Resource(type_, id_, revision if isinstance(revision, int) else 0, fields, rule, version)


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
