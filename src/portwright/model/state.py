"""A whole desired state, and a change to one."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from .kinds import file_order, key_of
from .objects import (
    AddressGroup,
    Claim,
    Key,
    Kind,
    Network,
    Port,
    SecurityGroup,
    StateObject,
    Subnet,
    index_keys,
)
from .qos import QosPolicy


class Change(Struct, frozen=True):
    """Objects to add or replace, and objects to remove, all at once."""

    put: tuple[StateObject, ...] = ()
    remove: tuple[Key, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.put or self.remove)


class State:
    """Objects by kind and id. Change it only through `apply`, which keeps its index current."""

    def __init__(self, objects: Iterable[StateObject] = ()) -> None:
        self._kinds: dict[Kind, dict[str, Any]] = {}
        self.networks: dict[str, Network] = self.of_kind("networks")
        self.subnets: dict[str, Subnet] = self.of_kind("subnets")
        self.address_groups: dict[str, AddressGroup] = self.of_kind("address_groups")
        self.security_groups: dict[str, SecurityGroup] = self.of_kind("security_groups")
        self.qos_policies: dict[str, QosPolicy] = self.of_kind("qos_policies")
        self.ports: dict[str, Port] = self.of_kind("ports")
        self.rule_count = 0
        self._subnets_of: dict[str, dict[str, Subnet]] = {}
        self._users: dict[Key | Claim, dict[Key, None]] | None = None
        self.apply(Change(tuple(objects)))

    def __iter__(self) -> Iterator[StateObject]:
        for kind in sorted(self._kinds, key=file_order):
            yield from self.of_kind(kind).values()

    def of_kind(self, kind: Kind) -> dict[str, Any]:
        return self._kinds.setdefault(kind, {})

    def get(self, key: Key) -> StateObject | None:
        return self.of_kind(key[0]).get(key[1])

    def subnets_of(self, network_id: str) -> tuple[Subnet, ...]:
        """The network's subnets, in the order of their ids."""
        return tuple(subnet for _, subnet in sorted(self._subnets_of.get(network_id, {}).items()))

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
            objects = self.of_kind(value.section)
            self._account(objects.get(value.id), present=False)
            objects[value.id] = value
            self._account(value, present=True)

    def _account(self, value: StateObject | None, *, present: bool) -> None:
        if isinstance(value, SecurityGroup):
            self.rule_count += len(value.rules) if present else -len(value.rules)
        elif isinstance(value, Subnet):
            subnets = self._subnets_of.setdefault(value.network_id, {})
            if present:
                subnets[value.id] = value
            elif subnets.pop(value.id) and not subnets:
                del self._subnets_of[value.network_id]
        if value is not None:
            self._index(value, present=present)

    def _index(self, value: StateObject, *, present: bool) -> None:
        if self._users is None:
            return
        for target in index_keys(value):
            users = self._users.setdefault(target, {})
            if present:
                users[key_of(value)] = None
            else:
                del users[key_of(value)]
                if not users:
                    del self._users[target]

    def change_to(self, objects: Iterable[StateObject], *, prune: bool = False) -> Change:
        """The smallest change that puts `objects` in, and with `prune` takes all others out.

        Objects that no file can hold are never pruned.
        """
        given = {key_of(value): value for value in objects}
        held = (key_of(value) for value in self if value.in_files) if prune else ()
        return Change(
            put=tuple(value for key, value in given.items() if self.get(key) != value),
            remove=tuple(key for key in held if key not in given),
        )
