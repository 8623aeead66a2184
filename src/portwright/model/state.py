"""A whole desired state, and a change to one."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from .objects import AddressGroup, Network, Port, QosPolicy, SecurityGroup, StateObject

Kind: TypeAlias = Literal["networks", "address_groups", "security_groups", "qos_policies", "ports"]
Key: TypeAlias = tuple[Kind, str]

TYPES: dict[Kind, type[StateObject]] = {
    "networks": Network,
    "address_groups": AddressGroup,
    "security_groups": SecurityGroup,
    "qos_policies": QosPolicy,
    "ports": Port,
}
NOUNS: dict[Kind, str] = {
    "networks": "network",
    "address_groups": "address group",
    "security_groups": "security group",
    "qos_policies": "QoS policy",
    "ports": "port",
}
_KINDS = {cls: kind for kind, cls in TYPES.items()}


def key_of(value: StateObject) -> Key:
    return _KINDS[type(value)], value.id


class Change(Struct, frozen=True):
    """Objects to add or replace, and objects to remove, all at once."""

    put: tuple[StateObject, ...] = ()
    remove: tuple[Key, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.put or self.remove)


class State:
    """Objects by kind and id."""

    def __init__(self, objects: Iterable[StateObject] = ()) -> None:
        self.networks: dict[str, Network] = {}
        self.address_groups: dict[str, AddressGroup] = {}
        self.security_groups: dict[str, SecurityGroup] = {}
        self.qos_policies: dict[str, QosPolicy] = {}
        self.ports: dict[str, Port] = {}
        self.apply(Change(tuple(objects)))

    def __iter__(self) -> Iterator[StateObject]:
        for kind in TYPES:
            yield from self.of_kind(kind).values()

    def of_kind(self, kind: Kind) -> dict[str, Any]:
        objects: dict[str, Any] = getattr(self, kind)
        return objects

    def get(self, key: Key) -> StateObject | None:
        return self.of_kind(key[0]).get(key[1])

    def apply(self, change: Change) -> None:
        for kind, id_ in change.remove:
            self.of_kind(kind).pop(id_, None)
        for value in change.put:
            self.of_kind(_KINDS[type(value)])[value.id] = value

    def change_to(self, objects: Iterable[StateObject], *, prune: bool = False) -> Change:
        """The smallest change that puts `objects` in, and with `prune` takes all others out."""
        given = {key_of(value): value for value in objects}
        others = (key for key in map(key_of, self) if key not in given) if prune else ()
        return Change(
            put=tuple(value for key, value in given.items() if self.get(key) != value),
            remove=tuple(others),
        )
