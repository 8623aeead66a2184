"""A whole desired state, and a change to one."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from .objects import AddressGroup, Network, Port, QosPolicy, SecurityGroup, StateObject
from .references import Claim, claim, references
from .references import Key as Key
from .references import Kind as Kind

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
    """Objects by kind and id. Change it only through `apply`, which keeps its index current."""

    def __init__(self, objects: Iterable[StateObject] = ()) -> None:
        self.networks: dict[str, Network] = {}
        self.address_groups: dict[str, AddressGroup] = {}
        self.security_groups: dict[str, SecurityGroup] = {}
        self.qos_policies: dict[str, QosPolicy] = {}
        self.ports: dict[str, Port] = {}
        self.rule_count = 0
        self._users: dict[Key | Claim, dict[Key, None]] | None = None
        self.apply(Change(tuple(objects)))

    def __iter__(self) -> Iterator[StateObject]:
        for kind in TYPES:
            yield from self.of_kind(kind).values()

    def of_kind(self, kind: Kind) -> dict[str, Any]:
        objects: dict[str, Any] = getattr(self, kind)
        return objects

    def get(self, key: Key) -> StateObject | None:
        return self.of_kind(key[0]).get(key[1])

    def users_of(self, target: Key | Claim) -> Iterable[Key]:
        """The objects that refer to a key, or hold a claim. The first call builds the index."""
        if self._users is None:
            self._users = {}
            for value in self:
                self._index(value, present=True)
        return self._users.get(target, {}).keys()

    def apply(self, change: Change) -> None:
        for kind, id_ in change.remove:
            self._account(self.of_kind(kind).pop(id_, None), present=False)
        for value in change.put:
            objects = self.of_kind(_KINDS[type(value)])
            self._account(objects.get(value.id), present=False)
            objects[value.id] = value
            self._account(value, present=True)

    def _account(self, value: StateObject | None, *, present: bool) -> None:
        if isinstance(value, SecurityGroup):
            self.rule_count += len(value.rules) if present else -len(value.rules)
        if value is not None:
            self._index(value, present=present)

    def _index(self, value: StateObject, *, present: bool) -> None:
        if self._users is None:
            return
        targets: list[Key | Claim | None] = [*references(value), claim(value)]
        for target in filter(None, targets):
            users = self._users.setdefault(target, {})
            if present:
                users[key_of(value)] = None
            else:
                del users[key_of(value)]
                if not users:
                    del self._users[target]

    def change_to(self, objects: Iterable[StateObject], *, prune: bool = False) -> Change:
        """The smallest change that puts `objects` in, and with `prune` takes all others out."""
        given = {key_of(value): value for value in objects}
        others = (key for key in map(key_of, self) if key not in given) if prune else ()
        return Change(
            put=tuple(value for key, value in given.items() if self.get(key) != value),
            remove=tuple(others),
        )
