"""Decides what goes to the switch now, in the provider lane, and what goes through the queue.

Each batch that it returns is one atomic step, and must reach the switch before the next. A port is
*live* once packets reach its groups. Until then its provider rules stand in for them, and its
groups load where no packet of it goes. No I/O happens here.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from msgspec.structs import replace

from portwright.model import AddressGroup, Change, Key, Port, SecurityGroup, key_of
from portwright.pipeline.subjects import Batch, BoundPort, Plugged
from portwright.policy import Directory, PolicyError, ProviderChoice, ProviderChooser, Remote

from .deferred_queue import Backlog
from .features import FeatureState
from .groups import Loads
from .resolve import resolve

Phase: TypeAlias = Literal["waiting", "provider", "complete", "down", "error"]


@dataclass(slots=True)
class LocalPort:
    """A port of this host: `bound` as the state asks for it, `sent` as the last batch had it."""

    bound: BoundPort | None = None
    error: str | None = None
    sent: Plugged | None = None
    capped: bool = False

    @property
    def groups(self) -> list[str]:
        return [ranked.group for ranked in self.bound.policy.groups] if self.bound else []

    @property
    def phase(self) -> Phase:
        if self.bound is None:
            return "error"
        if not (self.bound.port.admin_state_up and self.bound.network.admin_state_up):
            return "down"
        if self.sent is None:
            return "waiting"
        return "complete" if self.sent.port.provider_rules is None else "provider"


class Planner:
    """Turns changes to the state and to the devices into batches for the flow manager."""

    def __init__(
        self,
        directory: Directory,
        chooser: ProviderChooser,
        is_local: Callable[[Port], bool],
        features: FeatureState,
    ) -> None:
        self.directory = directory
        self.loads = Loads(directory, chooser)
        self.ports: dict[str, LocalPort] = {}
        # Ports that have been complete. They never go back to their provider rules.
        self._established: set[str] = set()
        self._changed: set[str] = set()
        self._features = features
        self._chooser = chooser
        self._is_local = is_local
        self._ofports: dict[str, int] = {}
        self._dirty: dict[str, None] = {}
        self._early: set[str] = set()
        self._resolve(directory.state.ports, ())

    @property
    def has_urgent(self) -> bool:
        return bool(self._dirty or self.loads.touched)

    def apply(self, change: Change) -> None:
        keys = [*change.remove, *map(key_of, change.put)]
        before = {key: self._traits(key) for key in keys if key[0] != "ports"}
        imposed = set(self.directory.mandatory)
        self.loads.move_members(self.directory.apply(change))
        imposed.update(self.directory.mandatory)
        ports = {id_: None for kind, id_ in keys if kind == "ports"}
        for key, traits in before.items():
            if traits != self._traits(key):
                ports.update(dict.fromkeys(self._dependents(key, imposed)))
        self._resolve(ports, (id_ for kind, id_ in before if kind == "security_groups"))

    def refresh(self, ports: Iterable[str]) -> None:
        """Looks at these ports again, since a feature may have other data for them."""
        self._resolve(ports, ())

    def take_changed(self) -> set[str]:
        """The ports whose phase may have changed since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def mark_changed(self, ports: Iterable[str]) -> None:
        self._changed.update(ports)

    def restore_established(self, stored: set[str]) -> set[str]:
        """Takes the ports that were complete before a restart. Returns those that are gone."""
        self._established |= stored & self.ports.keys()
        return stored - self.ports.keys()

    def set_device(self, port_id: str, ofport: int | None) -> None:
        if ofport is None:
            self._ofports.pop(port_id, None)
        else:
            self._ofports[port_id] = ofport
        if port_id in self.ports:
            self._dirty[port_id] = None

    def urgent(self) -> Batch:
        """The provider lane: plugs and unplugs, and each change that a live port must not lag."""
        batch, loads = Batch(), self.loads
        dirty, self._dirty = self._dirty, {}
        dirty.update((id_, None) for load in loads.touched for id_ in self._early & load.users)
        new, behind = [], set()
        for id_ in dirty:
            local = self.ports[id_]
            if local.bound is None or not self._can_open(id_, local):
                self._send(batch, id_, None)
            elif id_ not in self._established:
                new.append(id_)
            else:
                if not self._only_gains_allows(local.sent, local.bound):
                    behind.add(id_)
                self._send(batch, id_, local.bound)
        behind |= loads.take_touched(batch)
        loads.take_all(batch, {group for id_ in behind for group in self.ports[id_].groups})
        choices: dict[object, ProviderChoice] = {}
        for id_ in new:
            if not self._complete_if_ready(batch, id_):
                self._send_provider_rules(batch, id_, choices)
        if batch.add or batch.remove or batch.groups:
            self._complete_early_ports(batch)
        return batch

    def chunk(self, flows: int) -> tuple[Batch, int]:
        """The queue's next batch, and how many flows it adds. Call it only with nothing urgent."""
        batch = Batch()
        added, some_whole = self.loads.take_chunk(batch, flows)
        if some_whole:
            self._complete_early_ports(batch)
        return batch, added

    def backlog(self, keys: Iterable[Key]) -> Iterator[Backlog[Any]]:
        """The loads that hold flows of these objects, or flows that they need."""
        for kind, id_ in keys:
            if kind == "ports" and (port := self.directory.state.ports.get(id_)):
                yield from self.loads.reachable(self.ports[id_].groups if id_ in self.ports else ())
                for group in port.security_groups:
                    yield from self.loads.of_remote(Remote("security_groups", group))
            elif kind == "security_groups":
                yield from self.loads.reachable([id_])
            elif kind == "address_groups":
                yield from self.loads.of_remote(Remote(kind, id_))

    def _traits(self, key: Key) -> object:
        """What a port's own flows, or its being open at all, take from another object."""
        value = self.directory.state.get(key)
        if isinstance(value, SecurityGroup):
            rule_sets = self.directory.outline(value.id).rule_sets
            return value.tier, value.stateful, value.fault, value.apply_to, rule_sets
        return value.fault if isinstance(value, AddressGroup) else value

    def _dependents(self, key: Key, imposed: set[str]) -> Iterable[str]:
        """The local ports that may depend on an object. Only a direct reference is indexed."""
        kind, id_ = key
        if kind == "networks" or (kind == "security_groups" and id_ not in imposed):
            users = self.directory.state.users_of(key)
            return [user for kind, user in users if kind == "ports" and user in self.ports]
        return self.ports

    def _resolve(self, ports: Iterable[str], changed_groups: Iterable[str]) -> None:
        groups = dict.fromkeys(changed_groups)
        for id_ in ports:
            port = self.directory.state.ports.get(id_)
            is_local = port is not None and self._is_local(port)
            if not is_local and id_ not in self.ports:
                continue
            local = self.ports.setdefault(id_, LocalPort())
            for group in local.groups:
                self.loads.groups[group].users.discard(id_)
                groups[group] = None
            local.bound = local.error = None
            if port is not None and is_local:
                try:
                    local.bound = self._features.with_data(resolve(port, self.directory))
                except PolicyError as error:
                    local.error = str(error)
                for group in local.groups:
                    self.loads.use(id_, group, port.project_id)
                    groups[group] = None
            else:
                self._features.forget_port(id_)
            self._dirty[id_] = None
        for group in groups:
            self.loads.refresh(group)

    def _can_open(self, id_: str, local: LocalPort) -> bool:
        return id_ in self._ofports and local.phase != "down"

    def _only_gains_allows(self, sent: Plugged | None, new: BoundPort) -> bool:
        """A group that denies is no gain: even if it is loaded, what outranks it may not be."""
        if sent is None or sent.port.provider_rules is not None:
            return False
        old, groups = sent.port.policy, new.policy.groups
        if replace(old, groups=groups) != new.policy or not set(old.groups) <= set(groups):
            return False
        gained = (self.directory.outline(ranked.group) for ranked in set(groups) - set(old.groups))
        return all(s.action == "allow" for outline in gained for s in outline.rule_sets)

    def _complete_early_ports(self, batch: Batch) -> None:
        for id_ in list(self._early):
            self._complete_if_ready(batch, id_)

    def _complete_if_ready(self, batch: Batch, id_: str) -> bool:
        local = self.ports[id_]
        if any(map(len, self.loads.reachable(local.groups))):
            return False
        if any(self.directory.state.security_groups[group].partial for group in local.groups):
            return False
        self._established.add(id_)
        self._send(batch, id_, local.bound, whole=True)
        return True

    def _send_provider_rules(
        self, batch: Batch, id_: str, choices: dict[object, ProviderChoice]
    ) -> None:
        local = self.ports[id_]
        assert local.bound is not None
        policy = local.bound.policy
        alike = policy.filtering, policy.groups
        if alike not in choices:
            choices[alike] = self._chooser.choose(policy, self.directory)
        self._send(batch, id_, replace(local.bound, provider_rules=choices[alike].rules))
        local.capped = choices[alike].capped

    def _send(self, batch: Batch, id_: str, port: BoundPort | None, whole: bool = False) -> None:
        """`whole` says that the port's groups lack nothing, so they need no second look."""
        local = self.ports[id_]
        before = {ranked.group for ranked in local.sent.port.policy.groups} if local.sent else set()
        for group in filter(self.loads.groups.__contains__, before):
            self.loads.groups[group].plugged.discard(id_)
            self.loads.groups[group].live.discard(id_)
        plugged = Plugged(port, self._ofports[id_]) if port else None
        if plugged != local.sent:
            batch.ports[id_] = local.sent = plugged
        local.capped = False
        self._changed.add(id_)
        self._early.discard(id_)
        if port is None:
            if local.bound is None and local.error is None:
                del self.ports[id_]
                self._established.discard(id_)
            return
        if port.provider_rules is not None:
            self._early.add(id_)
        for group in local.groups:
            load = self.loads.groups[group]
            load.plugged.add(id_)
            if port.provider_rules is None:
                load.live.add(id_)
                if group not in before and not whole:
                    self.loads.touched[load] = None
