"""RFC 7047's notation for values and operations."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

Row: TypeAlias = dict[str, Any]
Operation: TypeAlias = dict[str, Any]
Where: TypeAlias = list[list[Any]]

EMPTY: list[Any] = ["set", []]


def members(value: Any) -> list[Any]:
    """The members of a set. One with a single member may be written as that member."""
    return list(value[1]) if isinstance(value, list) and value[0] == "set" else [value]


def optional(value: Any) -> Any:
    """The one member of a set, or None."""
    return next(iter(members(value)), None)


def uuids(value: Any) -> set[str]:
    return {uuid for _, uuid in members(value)}


def as_set(values: Iterable[object]) -> list[Any]:
    return ["set", list(values)]


def as_map(values: Mapping[str, str]) -> list[Any]:
    return ["map", list(values.items())]


def named(name: str) -> Where:
    return [["name", "==", name]]


def select(table: str, where: Where, *columns: str) -> Operation:
    return {"op": "select", "table": table, "where": where, "columns": columns}


def insert(table: str, label: str, row: Row) -> Operation:
    """Inserts a row, which the same transaction can refer to as `inserted(label)`."""
    return {"op": "insert", "table": table, "uuid-name": label, "row": row}


def inserted(label: str) -> list[str]:
    return ["named-uuid", label]


def update(table: str, where: Where, row: Row) -> Operation:
    return {"op": "update", "table": table, "where": where, "row": row}


def mutate(table: str, where: Where, *mutations: list[Any]) -> Operation:
    return {"op": "mutate", "table": table, "where": where, "mutations": mutations}
