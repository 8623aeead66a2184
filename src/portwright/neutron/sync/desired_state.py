"""Decides what must be fetched, and what of the mirror the engine may see. No I/O.

A new port is shown once its network, its groups' headers and their likely provider rules are known.
Its groups are `partial` until their other rules and their members are too. A port that is already
shown keeps its old form until all that its new form adds is whole, so a change never opens a gap.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar, cast

from msgspec.structs import replace

from portwright.agent.config import Config
from portwright.model import (
    AddressGroup,
    Change,
    Key,
    Kind,
    Network,
    Port,
    QosPolicy,
    SecurityGroup,
    State,
    StateObject,
    key_of,
)
from portwright.neutron.config.stock import Settings
from portwright.neutron.rpc.objects import (
    ADDRESS_GROUP,
    EARLY_RULES,
    GROUP,
    HOSTED,
    MEMBERS,
    NETWORK,
    PORT,
    PROJECT_GROUPS,
    QOS_POLICY,
    RULES,
    Fields,
    Query,
    Resource,
)

from . import translate
from .cache import Mirror
from .port_binding import Placement, is_rebinding, names_host, place
from .translate import with_fault

log = logging.getLogger(__name__)

_T = TypeVar("_T", AddressGroup, Network, QosPolicy)

_VNIC_TYPES = ("normal", "direct", "vdpa")
_SHARED_KINDS: tuple[Kind, ...] = ("networks", "address_groups", "security_groups", "qos_policies")
# What reading a malformed object can raise.
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


@dataclass(frozen=True, slots=True)
class Local:
    resource: Resource
    placement: Placement
    port: Port

    @property
    def is_active(self) -> bool:
        return self.resource.fields.get("status") == "ACTIVE"


class Projection:
    """`imposed` are the operator's own objects. `shown` are the local ports that the engine has.
    `kept` are the stored ports that stand only because the server cannot speak of them."""

    def __init__(self, config: Config, settings: Settings) -> None:
        self.mirror = Mirror(self._claims)
        self.imposed: tuple[StateObject, ...] = ()
        self.devices: set[str] = set()
        self.shown: dict[str, Local] = {}
        self.kept: set[str] = set()
        self._config = config
        self._settings = settings
        self._placed: dict[str, Local] = {}
        self._groups: dict[str, SecurityGroup] = {}
        self._made: dict[Query, tuple[object, StateObject]] = {}
        self._dirty_ports: set[str] = set()
        self._everything = True

    def set_device(self, port_id: str, *, present: bool) -> None:
        (self.devices.add if present else self.devices.discard)(port_id)
        self.mirror.changed.add(Query(PORT, port_id))
        # Neutron announces no inactive binding, so a device may be the first sign of one.
        if present and port_id not in self._placed:
            self.mirror.doubt([Query(PORT, port_id)])

    def start_over(self) -> None:
        """The last change did not reach the engine."""
        self._everything = True

    def refresh(self) -> None:
        """Takes in what has changed in the mirror, and tells it what is needed now."""
        self._take_changes()
        self.mirror.want(set(self._needs()))
        self._take_changes()

    def change(self, state: State) -> Change:
        """What makes the state follow the mirror. The first must wait until that is in step."""
        for id_ in self.shown.keys() - self._placed.keys():
            del self.shown[id_]
        for id_, local in self._placed.items():
            if self.shown.get(id_) is not local and self._is_ready(local):
                self.shown[id_] = local
        wanted = {key_of(value): value for value in (*self._objects(state), *self.imposed)}
        others, self._dirty_ports = self._dirty_ports, set()
        if self._everything:
            others.update(state.ports, self.mirror.held[PORT])
        self._everything = False
        others.update(self.kept)
        self.kept.clear()
        remove: list[Key] = []
        for id_ in others - self.shown.keys():
            if (port := self._member(id_) or self._unconfirmed(state.ports.get(id_))) is not None:
                wanted["ports", id_] = port
            elif id_ in state.ports:
                remove.append(("ports", id_))
        remove += (
            (kind, id_)
            for kind in _SHARED_KINDS
            for id_ in state.of_kind(kind)
            if (kind, id_) not in wanted
        )
        put = (v for key, v in wanted.items() if (old := state.get(key)) is not v and old != v)
        return Change(tuple(put), tuple(remove))

    def _claims(self, port: Resource) -> bool:
        try:
            return names_host(port, self._config.host)
        except _MALFORMED:
            return False

    def _take_changes(self) -> None:
        changed, self.mirror.changed = self.mirror.changed, set()
        for subject, id_ in changed:
            if subject == PORT:
                self._dirty_ports.add(id_)
                self._place(id_)
            elif subject in (GROUP, RULES):
                self._groups.pop(id_, None)
            else:
                self._made.pop(Query(subject, id_), None)

    def _place(self, id_: str) -> None:
        old = self._placed.pop(id_, None)
        if (resource := self.mirror.held[PORT].get(id_)) is None:
            return
        config = self._config
        try:
            placement = place(resource, config.host, plugged=id_ in self.devices)
            if placement is None and old is not None and is_rebinding(resource):
                placement = old.placement
            if placement is not None:
                port = translate.local_port(resource, placement, config, qos=self._settings.qos)
                self._placed[id_] = Local(resource, placement, port)
        except _MALFORMED as error:
            log.error("port %s from Neutron cannot be read, and stays closed: %r", id_, error)

    def _member(self, id_: str) -> Port | None:
        try:
            port = self.mirror.held[PORT].get(id_)
            return translate.member(port, self._config.host) if port and port.groups else None
        except _MALFORMED as error:
            log.error("port %s from Neutron cannot be read, and is in no group: %r", id_, error)
            return None

    def _unconfirmed(self, stored: Port | None) -> Port | None:
        """A stored port that the server cannot speak of is not thereby gone."""
        if stored is None or stored.id in self.mirror.held[PORT]:
            return None
        if self.mirror.has_heard_of(Query(PORT, stored.id)):
            return None
        if self._config.is_local(stored):
            cause = self._refusal(Query(PORT, stored.id))
            kept = replace(stored, fault=cause) if cause else None
        else:
            queries = (Query(MEMBERS, group) for group in stored.security_groups)
            kept = stored if any(map(self._refusal, queries)) else None
        if kept is not None:
            self.kept.add(stored.id)
        return kept

    # What is needed

    def _needs(self) -> Iterator[Query]:
        mirror, settings = self.mirror, self._settings
        yield from (Query(HOSTED, vnic_type) for vnic_type in _VNIC_TYPES)
        yield from (Query(PORT, id_) for id_ in self.devices.union(*mirror.hosted.values()))
        yield from (Query(PORT, id_) for id_ in mirror.claimed)
        yield from (Query(PROJECT_GROUPS, project) for project in settings.provider_projects)
        groups = set(settings.provider_groups)
        groups.update(id_ for id_, group in mirror.held[GROUP].items() if self._is_provider(group))
        for local in (*self._placed.values(), *self.shown.values()):
            yield from self._basics(local.port)
            groups.update(local.port.security_groups)
        for id_ in groups:
            yield from (Query(GROUP, id_), Query(RULES, id_), *mirror.remotes(id_))
            if Query(RULES, id_) not in mirror.answered:
                yield Query(EARLY_RULES, id_)

    def _basics(self, port: Port) -> Iterator[Query]:
        yield Query(NETWORK, port.network_id)
        network = self.mirror.held[NETWORK].get(port.network_id)
        inherited = network.fields.get("qos_policy_id") if network and self._settings.qos else None
        yield from (Query(QOS_POLICY, id_) for id_ in (port.qos_policy_id, inherited) if id_)

    def _is_provider(self, group: Resource) -> bool:
        settings = self._settings
        project = group.fields.get("project_id")
        return group.id in settings.provider_groups or project in settings.provider_projects

    def _is_whole(self, group: str) -> bool:
        parts = (Query(GROUP, group), Query(RULES, group), *self.mirror.remotes(group))
        return self.mirror.answered.issuperset(parts)

    def _is_ready(self, local: Local) -> bool:
        answered, groups = self.mirror.answered, local.port.security_groups
        if not local.port.admin_state_up and local.port.id in self.shown:
            return True  # Closing a port waits for nothing.
        if not answered.issuperset(self._basics(local.port)):
            return False
        if (old := self.shown.get(local.port.id)) is not None:
            return all(self._is_whole(id_) for id_ in groups if id_ not in old.port.security_groups)
        return all(
            Query(GROUP, id_) in answered
            and not answered.isdisjoint((Query(RULES, id_), Query(EARLY_RULES, id_)))
            for id_ in groups
        )

    # What the engine sees

    def _objects(self, state: State) -> Iterator[StateObject]:
        by_network: dict[str, list[Local]] = {}
        for local in self.shown.values():
            by_network.setdefault(local.port.network_id, []).append(local)
        policies = {local.port.qos_policy_id for local in self.shown.values()}
        for id_, locals_ in by_network.items():
            for value in self._network_and_ports(id_, locals_, state):
                policies.add(value.qos_policy_id)
                yield value
        yield from self._policies(filter(None, policies), state)
        used = {id_ for local in self.shown.values() for id_ in local.port.security_groups}
        yield from filter(None, (self._group(id_, state) for id_ in used))
        for subject, id_ in {remote for group in used for remote in self.mirror.remotes(group)}:
            if subject == MEMBERS and id_ not in used:
                yield SecurityGroup(id_, partial=True)
            elif subject == ADDRESS_GROUP and (held := self.mirror.held[subject].get(id_)):
                yield self._translated(AddressGroup, translate.address_group, held)

    def _network_and_ports(
        self, id_: str, locals_: list[Local], state: State
    ) -> Iterator[Network | Port]:
        """A host reaches a network by one segment: that of the ports that work already."""

        def is_new(local: Local) -> bool:
            old = state.ports.get(local.port.id)
            return old is None or old.fault is not None or not self._config.is_local(old)

        segments = (local.placement.segment for local in sorted(locals_, key=is_new))
        segment = next(filter(None, segments), None)
        for local in locals_:
            own = local.placement.segment
            clash = own and segment and own.get("id") != segment.get("id")
            fault = "Portwright does not implement two segments of a network on one host"
            yield with_fault(local.port, fault if clash else None)
        held = self.mirror.held[NETWORK].get(id_)
        if held is None or segment is None:
            if cause := self._refusal(Query(NETWORK, id_)):
                yield Network(id_, fault=cause)
            return
        network = self._translated(Network, self._network, held, segment)
        policy = network.qos_policy_id
        if policy and Query(QOS_POLICY, policy) not in self.mirror.answered:
            old = state.networks.get(id_)
            network = replace(network, qos_policy_id=old and old.qos_policy_id)
        yield network

    def _network(self, held: Resource, segment: Fields) -> Network:
        return translate.network(held, segment, self._config, qos=self._settings.qos)

    def _translated(
        self, type_: type[_T], translate: Callable[..., _T], held: Resource, *more: object
    ) -> _T:
        """Translates an object once for each of its versions."""
        key = Query(held.type, held.id)
        if key not in self._made or self._made[key][0] != more:
            try:
                self._made[key] = more, translate(held, *more)
            except _MALFORMED as error:
                self._made[key] = more, type_(held.id, fault=f"it cannot be read: {error!r}")
        return cast(_T, self._made[key][1])

    def _policies(self, ids: Iterable[str], state: State) -> Iterator[StateObject]:
        for id_ in ids:
            query = Query(QOS_POLICY, id_)
            if held := self.mirror.held[QOS_POLICY].get(id_):
                yield self._translated(QosPolicy, translate.qos_policy, held)
            elif cause := self._refusal(query):
                yield QosPolicy(id_, fault=cause)
            elif query not in self.mirror.answered and id_ in state.qos_policies:
                yield state.qos_policies[id_]

    def _group(self, id_: str, state: State) -> SecurityGroup | None:
        if cause := self._refusal(Query(GROUP, id_)) or self._refusal(Query(RULES, id_)):
            return SecurityGroup(id_, fault=cause)
        if (held := self.mirror.held[GROUP].get(id_)) is None:
            return None
        old = state.security_groups.get(id_)
        # Once whole, a group stays so: a new rule's remote merely fills up.
        was_whole = old is not None and not old.partial and old.fault is None
        partial = not was_whole and not self._is_whole(id_)
        group = self._groups.get(id_)
        if group is None or group.partial != partial:
            rules = self.mirror.rules.get(id_, {}).values()
            group = self._groups[id_] = translate.security_group(
                held, rules, provider=self._is_provider(held), partial=partial
            )
        return group

    def _refusal(self, query: Query) -> str | None:
        cause = self.mirror.refused.get(query)
        return cause and f"Neutron cannot send the {query}: {cause}"
