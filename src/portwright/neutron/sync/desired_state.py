"""Derives the engine's desired state from the cache, and tells the cache what to fetch. No I/O.

A new port is published as soon as its network is known: its implicit traffic needs no group. A port
that is already published keeps its old form until all that its new form adds is whole, so a change
never opens a gap.

The work for a change follows its size. `Needs` leads from each changed query to the ports, groups
and adapters that read it, and only the objects that those touch are compared with the engine's.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from portwright.agent.config import Config
from portwright.model import (
    AddressGroup,
    Change,
    Key,
    Network,
    Port,
    SecurityGroup,
    State,
    StateObject,
    key_of,
)
from portwright.neutron.adapter.registry import Adapters
from portwright.neutron.config.stock import Settings
from portwright.neutron.rpc.objects import (
    ADDRESS_GROUP,
    HOSTED,
    ID,
    IN_GROUP,
    NETWORK,
    PORT,
    Query,
    Resource,
    members_of,
)

from . import translate
from .adapted import Adapted, CacheLookup, adapt
from .cache import ResourceCache
from .groups import Groups
from .members import NewMembers
from .needs import Needs
from .port_binding import LocalPort, binding_on, is_rebinding, names_host, provisional_binding
from .segments import Segments
from .translate import MALFORMED, with_fault

log = logging.getLogger(__name__)

_HOSTED = [Query(PORT, vnic_type, HOSTED) for vnic_type in ("normal", "direct", "vdpa")]
_CORE_KINDS = ("networks", "address_groups", "security_groups", "ports")


class _Owner(NamedTuple):
    """What reads the cache: the host, a port, a group, or one `feature`'s hooks for a port."""

    kind: str
    id: str = ""
    feature: str = ""


_HOST = _Owner("host")


class DesiredState:
    """The objects that the engine should have. Call `update` after any input, then `change`."""

    def __init__(self, config: Config, settings: Settings, adapters: Adapters) -> None:
        self.cache = cache = ResourceCache(self._names_host)
        self._config = config
        self._adapters = adapters
        self._types = adapters.object_types
        self._new_members = NewMembers()
        self._groups = Groups(cache, settings, self._new_members.wait_in)
        self._segments = Segments()
        self._imposed: dict[Key, StateObject] = {}
        self._operator_allows = False
        self._devices: set[str] = set()
        self._new_devices: set[str] = set()
        self._expected: set[str] = set()
        # Each local port in its newest form, and in the form that the engine may have.
        self._bound: dict[str, LocalPort] = {}
        self._published: dict[str, LocalPort] = {}
        self._waiting: set[str] = set()
        self._unreportable: set[str] = set()
        self._adapted: dict[str, dict[str, Adapted]] = {}
        self._feature_objects: dict[Key, StateObject] = {}
        self._failed_features: set[str] = set()
        self._whole_groups: set[str] = set()
        self._partial_groups: set[str] = set()
        # Stored ports that stay only because the server cannot say whether they still exist.
        self._unconfirmed: set[str] = set()
        self._stale: set[_Owner] = {_HOST}
        self._dirty: set[Key] = set()
        self._changed_ports: set[str] = set()
        self._compare_all = True
        self._reads: Needs[_Owner, Query] = Needs(cache.want, cache.forget)
        self._fetched_groups: Needs[_Owner, str] = Needs(self._touch_group, self._touch_group)
        self._used_groups: Needs[str, str] = Needs(self._touch_group, self._touch_group)
        self._outputs: Needs[_Owner, Key] = Needs(self._dirty.add, self._drop_output)

    @property
    def ports(self) -> Mapping[str, LocalPort]:
        """The published local ports. It is a live view."""
        return self._published

    @property
    def devices(self) -> frozenset[str]:
        return frozenset(self._devices)

    @property
    def has_work(self) -> bool:
        return bool(self.cache.has_changes or self._stale or self._new_members)

    def has_interface(self, id_: str) -> bool:
        """Whether the integration bridge has an interface row for the port, working or not."""
        return id_ in self._devices

    def is_reportable(self, id_: str) -> bool:
        """Whether the port is bound, and its provider rules have arrived or are not waited for."""
        local = self._published.get(id_)
        return id_ not in self._unreportable and not (local and local.binding.provisional)

    def reported_after(self, id_: str) -> list[str]:
        results = self._adapted.get(id_, {}).values()
        return [other for adapted in results for other in adapted.reported_after]

    def impose(self, objects: Iterable[StateObject]) -> None:
        """Replaces the operator's own objects."""
        self._dirty.update(self._imposed)
        self._imposed = {key_of(value): value for value in objects}
        self._dirty.update(self._imposed)
        groups = (value for value in self._imposed.values() if isinstance(value, SecurityGroup))
        self._operator_allows = any(r.action == "allow" for group in groups for r in group.rules)

    def set_device(self, port_id: str, *, present: bool) -> None:
        (self._devices.add if present else self._devices.discard)(port_id)
        self._stale.add(_Owner("port", port_id))
        if port_id in self._published:
            self._changed_ports.add(port_id)
        # Neutron announces no inactive binding, so a device may be the first sign of one.
        if present and port_id not in self._bound:
            self._new_devices.add(port_id)

    def expect_binding(self, port_id: str, *, expected: bool) -> None:
        """An unbound port that is expected here is wired as soon as it has a device."""
        (self._expected.add if expected else self._expected.discard)(port_id)
        self._stale.add(_Owner("port", port_id))

    def push(self, resource: Resource, *, deleted: bool) -> None:
        self.cache.push(resource, deleted=deleted)
        if resource.id in self._unconfirmed:
            self._stale.add(_Owner("port", resource.id))

    def resend_all(self) -> None:
        """The last change did not reach the engine."""
        self._compare_all = True

    def take_changed_ports(self) -> set[str]:
        """The local ports that have come, gone or changed since the last call."""
        changed, self._changed_ports = self._changed_ports, set()
        return changed

    def update(self) -> None:
        """Takes in what has changed, and tells the cache what is needed now."""
        self._refresh_stale()
        new, self._new_devices = self._new_devices, set()
        unsure = (Query(PORT, id_) for id_ in new if not self._is_named_and_bound(id_))
        self.cache.invalidate(filter(self.cache.is_answered, unsure))
        released = self._new_members.release(everything=self._compare_all)
        self._dirty.update(("ports", id_) for id_ in released)
        whole = filter(self._groups.is_whole, self._partial_groups)
        self._stale.update(_Owner("group", id_) for id_ in whole)
        self._refresh_stale()
        for id_ in [id_ for id_ in self._waiting if self._is_ready(self._bound[id_])]:
            self._publish(id_, self._bound[id_])
        self._refresh_stale()
        for id_ in [id_ for id_ in self._unreportable if not self._awaits_early_rules(id_)]:
            self._unreportable.remove(id_)
            self._changed_ports.add(id_)

    def change(self, state: State) -> Change:
        """What makes the state follow the cache. The first must wait until that is in sync."""
        keys = self._dirty | {("ports", id_) for id_ in self._unconfirmed}
        self._dirty.clear()
        if self._compare_all:
            self._compare_all = False
            self._segments.prefer(id_ for id_ in self._published if self._works(id_, state))
            # An adapter that has failed cannot say which of its stored objects are still needed.
            kinds = (*_CORE_KINDS, *self._adapters.kinds(but_for=self._failed_features))
            keys.update((kind, id_) for kind in kinds for id_ in state.of_kind(kind))
            keys.update(self._all_keys())
        put, remove = [], []
        for key in sorted(keys):
            old, new = state.get(key), self._wanted(key, state)
            if new is not None and new != old:
                put.append(new)
            elif new is None and old is not None:
                remove.append(key)
        return Change(tuple(put), tuple(remove))

    # From the cache's changes to their readers

    def _refresh_stale(self) -> None:
        refreshers = {
            "host": self._refresh_host,
            "port": self._refresh_port,
            "feature": self._refresh_feature,
            "group": self._refresh_group,
        }
        while self.cache.has_changes or self._stale:
            changes = self.cache.take_changes()
            for query in changes.objects | changes.status:
                self._note(query, is_status=query in changes.status)
            stale, self._stale = self._stale, set()
            for owner in stale:
                refreshers[owner.kind](owner)

    def _note(self, query: Query, *, is_status: bool) -> None:
        if (query.type, query.column) == (PORT, ID):
            self._stale.add(_Owner("port", query.value))
        elif query.type == NETWORK:
            self._dirty.update(self._segments.keys(query.value))
        elif query.type == ADDRESS_GROUP:
            self._dirty.add(("address_groups", query.value))
        # A group does not change with its remotes' contents, however many groups name them.
        is_remote = query.column == IN_GROUP or query.type == ADDRESS_GROUP
        if is_status or not is_remote:
            self._stale.update(self._reads.owners(query))

    def _refresh_host(self, owner: _Owner) -> None:
        self._reads.replace(owner, [*_HOSTED, *self._groups.provider_queries()])
        self._fetched_groups.replace(owner, self._groups.provider_ids())
        listed = {id_ for query in _HOSTED for id_ in self.cache.hosted(query)}
        self._stale.update(_Owner("port", id_) for id_ in listed.union(self._bound))

    def _refresh_group(self, owner: _Owner) -> None:
        id_, key = owner.id, ("security_groups", owner.id)
        is_fetched, is_used = self._fetched_groups.owners(id_), self._used_groups.owners(id_)
        self._reads.replace(owner, self._groups.queries(id_) if is_fetched else ())
        # Once whole, a group stays so: a new rule's remote merely fills up.
        if not is_fetched:
            self._whole_groups.discard(id_)
        elif id_ not in self._whole_groups and self._groups.is_whole(id_):
            self._whole_groups.add(id_)
        is_partial = is_fetched and id_ not in self._whole_groups
        (self._partial_groups.add if is_partial else self._partial_groups.discard)(id_)
        remotes = (
            ("security_groups" if remote.column == IN_GROUP else "address_groups", remote.value)
            for remote in self.cache.remotes(id_)
        )
        self._outputs.replace(owner, [key, *remotes] if is_used else ())
        self._dirty.add(key)

    def _touch_group(self, id_: str) -> None:
        self._stale.add(_Owner("group", id_))

    def _refresh_port(self, owner: _Owner) -> None:
        id_, cache = owner.id, self.cache
        resource, old = cache.get(PORT, id_), self._bound.pop(id_, None)
        is_named = resource is not None and self._names_host(resource)
        is_ours = is_named or id_ in self._devices or any(id_ in cache.hosted(q) for q in _HOSTED)
        local = self._bind(resource, old) if resource and (is_ours or old) else None
        self._waiting.discard(id_)
        if local is not None:
            self._bound[id_] = local = old if local == old and old else local
            if self._published.get(id_) is not local:
                self._waiting.add(id_)
                # Until it is published, it may still count as a member of its groups.
                self._dirty.update([("ports", id_)] if id_ in self._new_members.released else ())
        elif id_ in self._published:
            self._publish(id_, None)
        elif self._new_members.admit(id_, resource.groups if resource else ()):
            self._dirty.add(("ports", id_))
        ports = [each.port for each in (local, self._published.get(id_)) if each]
        own = [Query(PORT, id_)] if is_ours or local else []
        if resource and is_ours and id_ in self._expected:
            own.append(Query(NETWORK, str(resource.fields.get("network_id"))))
        self._reads.replace(owner, [*own, *(Query(NETWORK, port.network_id) for port in ports)])
        self._fetched_groups.replace(owner, (g for port in ports for g in port.security_groups))
        if local is not old:
            self._stale.update(_Owner("feature", id_, name) for name in self._adapters.translating)

    def _bind(self, resource: Resource, old: LocalPort | None) -> LocalPort | None:
        plugged = resource.id in self._devices
        try:
            usual = binding_on(resource, self._config.host, plugged=plugged)
            if usual is None and old is not None and is_rebinding(resource):
                usual = old.binding
            claim = self._adapters.bind(resource, usual, plugged)
            if claim is None and plugged and resource.id in self._expected:
                network = self.cache.get(NETWORK, resource.fields["network_id"])
                claim = provisional_binding(resource, network)
            if (binding := claim or usual) is None:
                return None
            port = translate.local_port(resource, binding, self._config, claimed=bool(claim))
        except MALFORMED as error:
            text = "port %s from Neutron cannot be read, and stays closed: %r"
            log.error(text, resource.id, error)
            return None
        return LocalPort(resource, binding, port)

    def _refresh_feature(self, owner: _Owner) -> None:
        _, id_, feature = owner
        if (local := self._bound.get(id_)) is None:
            self._adapted.pop(id_, None)
            self._reads.replace(owner, ())
            self._outputs.replace(owner, ())
            return
        lookup = CacheLookup(self.cache, self._types)
        adapted = adapt(feature, self._adapters.translating[feature], local, lookup)
        # Wanting a cached object answers its query, so this comes before the check.
        self._reads.replace(owner, [*lookup.queries, *self._reads.items(owner)])
        if adapted is None or not lookup.is_complete:
            if all(map(self.cache.is_answered, lookup.queries)):
                self._failed_features.add(feature)
                self._reads.replace(owner, lookup.queries)
            return
        self._reads.replace(owner, lookup.queries)
        self._adapted.setdefault(id_, {})[feature] = adapted
        objects = {key_of(value): value for value in adapted.objects}
        self._outputs.replace(owner, objects)
        self._feature_objects.update(objects)
        self._dirty.update([*objects, ("ports", id_)])
        if id_ in self._published:
            self._changed_ports.add(id_)

    def _drop_output(self, key: Key) -> None:
        self._feature_objects.pop(key, None)
        self._dirty.add(key)

    def _names_host(self, port: Resource) -> bool:
        try:
            return names_host(port, self._config.host)
        except MALFORMED:
            return False

    def _is_named_and_bound(self, id_: str) -> bool:
        return id_ in self._bound and self._names_host(self._bound[id_].resource)

    # When a port is published

    def _is_ready(self, local: LocalPort) -> bool:
        port, old = local.port, self._published.get(local.port.id)
        if old is not None and not port.admin_state_up:
            return True  # Closing a port waits for nothing.
        if not self.cache.is_answered(Query(NETWORK, port.network_id)):
            return False
        if old is not None:
            added = set(port.security_groups).difference(old.port.security_groups)
            return added <= self._whole_groups
        owners = (_Owner("feature", port.id, name) for name in self._adapters.translating)
        if any(self.cache.is_awaited(q) for owner in owners for q in self._reads.items(owner)):
            return False
        # A group of unknown kind is published as a stateful one without rules. That would clash
        # with a stateless group, and could pass replies to what the operator's groups allow.
        kinds = set(map(self._groups.is_stateful, port.security_groups))
        return None not in kinds or not (False in kinds or self._operator_allows)

    def _awaits_early_rules(self, id_: str) -> bool:
        return any(map(self._groups.awaits_early_rules, self._published[id_].port.security_groups))

    def _publish(self, id_: str, local: LocalPort | None) -> None:
        old = self._published.pop(id_, None)
        self._waiting.discard(id_)
        if local is None:
            self._unreportable.discard(id_)
        else:
            self._published[id_] = local
            if old is None:
                self._unreportable.add(id_)
        self._dirty.update(self._segments.move(id_, old, local))
        self._dirty.add(("ports", id_))
        self._new_members.skip(id_)
        self._used_groups.replace(id_, local.port.security_groups if local else ())
        self._changed_ports.add(id_)
        self._stale.add(_Owner("port", id_))  # What only its old form needed can go now.

    # What the engine should have

    def _all_keys(self) -> Iterator[Key]:
        yield from (*self._imposed, *self._feature_objects)
        yield from (("ports", id_) for id_ in self._new_members.released)
        for id_, local in self._published.items():
            yield from (("ports", id_), *self._segments.keys(local.port.network_id))
            for group in local.port.security_groups:
                yield from self._outputs.items(_Owner("group", group))

    def _wanted(self, key: Key, state: State) -> StateObject | None:
        kind, id_ = key
        if key in self._imposed:
            return self._imposed[key]
        if kind == "ports":
            return self._port(id_, state)
        if kind == "networks":
            return self._network(id_)
        if not self._outputs.owners(key):
            return None
        if kind == "address_groups":
            return self._address_group(id_)
        if kind != "security_groups":
            return self._feature_objects[key]
        if not self._used_groups.owners(id_):
            return SecurityGroup(id_, partial=True)  # Rules name it, for its members only.
        return self._groups.translate(id_, partial=id_ not in self._whole_groups)

    def _port(self, id_: str, state: State) -> Port | None:
        self._unconfirmed.discard(id_)
        if (local := self._published.get(id_)) is None:
            return self._member(id_) or self._keep_unconfirmed(state.ports.get(id_))
        port = local.port
        for adapted in self._adapted.get(id_, {}).values():
            port = with_fault(replace(port, **adapted.port_fields), port.fault)
        return self._segments.placed(local, port)

    def _member(self, id_: str) -> Port | None:
        port = self.cache.get(PORT, id_)
        try:
            return translate.member(port, self._config.host) if port and port.groups else None
        except MALFORMED as error:
            log.error("port %s from Neutron cannot be read, and is in no group: %r", id_, error)
            return None

    def _keep_unconfirmed(self, stored: Port | None) -> Port | None:
        """A stored port is kept while the server refuses the query that would list it."""
        if stored is None or self.cache.has_seen(PORT, stored.id):
            return None
        if self._config.is_local(stored):
            cause = self.cache.refusal(Query(PORT, stored.id))
            kept = replace(stored, fault=cause) if cause else None
        else:
            queries = map(members_of, stored.security_groups)
            kept = stored if any(map(self.cache.refusal, queries)) else None
        if kept is not None:
            self._unconfirmed.add(stored.id)
        return kept

    def _network(self, id_: str) -> Network | None:
        network, segment = self._segments.find(id_)
        if (resource := self.cache.get(NETWORK, network)) is None or segment is None:
            cause = self.cache.refusal(Query(NETWORK, network))
            return Network(id_, fault=cause) if cause else None
        try:
            return replace(translate.network(resource, segment), id=id_)
        except MALFORMED as error:
            return Network(id_, fault=f"it cannot be read: {error!r}")

    def _address_group(self, id_: str) -> AddressGroup | None:
        resource = self.cache.get(ADDRESS_GROUP, id_)
        try:
            return translate.address_group(resource) if resource else None
        except MALFORMED as error:
            return AddressGroup(id_, fault=f"it cannot be read: {error!r}")

    def _works(self, id_: str, state: State) -> bool:
        """Whether the port is stored as working, on its network's first segment."""
        stored = state.ports.get(id_)
        if stored is None or stored.fault is not None:
            return False
        return stored.segment is None and self._config.is_local(stored)
