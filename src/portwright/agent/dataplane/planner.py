"""Decides what goes to the switch now, in the provider lane, and what goes through the queue.

Each batch that it returns is one atomic step, and must reach the switch before the next. A port is
*live* once packets reach its groups. Until then its provider rules stand in for them, and its
groups load where no packet of it goes. For a live port, only new allows may wait in the queue;
`revocations` has the order of everything else. No I/O happens here.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from msgspec.structs import replace

from portwright.model import AddressGroup, Change, Key, Port, SecurityGroup, key_of
from portwright.pipeline.batch import Attachment, Batch
from portwright.pipeline.events import BoundPort
from portwright.policy import (
    PolicyError,
    PolicyIndex,
    PortPolicy,
    ProviderChoice,
    ProviderChooser,
    Remote,
)

from .deferred_queue import CHUNK
from .features import FeatureState
from .groups import GroupTracker
from .pending_flows import PendingFlows
from .pending_rules import PendingGroup, PendingRules
from .resolve import resolve
from .revocations import PolicyChange, Revocation, concerns_live_port, find_revocations

Phase: TypeAlias = Literal["waiting", "provider", "complete", "down", "error"]
# Features keep track of what they read themselves.
_READ_BY_PORTS = ("networks", "security_groups", "address_groups")


@dataclass(slots=True)
class LocalPort:
    """A port of this host: `bound` as the state asks for it, `sent` as the last batch had it."""

    bound: BoundPort | None = None
    error: str | None = None
    sent: Attachment | None = None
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
        policy_index: PolicyIndex,
        chooser: ProviderChooser,
        is_local: Callable[[Port], bool],
        features: FeatureState,
    ) -> None:
        self.policy_index = policy_index
        self.tracker = GroupTracker(policy_index, chooser)
        self.ports: dict[str, LocalPort] = {}
        # Ports that have been complete. They never go back to their provider rules.
        self._established: set[str] = set()
        self._changed: set[str] = set()
        self._features = features
        self._chooser = chooser
        self._is_local = is_local
        self._ofports: dict[str, int] = {}
        self._dirty: dict[str, None] = {}
        self._early: set[str] = set()  # Ports that have only their provider rules.
        # A revocation of up to this many flows is one bundle, and a larger one takes such steps.
        self.revocation_step = CHUNK // 2
        self._policy_changes: dict[str, PolicyChange] = {}
        self._revocations: list[Revocation] = []
        self._turn = 0
        self._resolve(policy_index.state.ports, ())

    @property
    def has_urgent(self) -> bool:
        return bool(self._dirty or self.tracker.touched)

    @property
    def is_revoking(self) -> bool:
        """Whether a large revocation is under way. No rate limits its steps."""
        return bool(self._revocations)

    @property
    def changing_ports(self) -> Collection[str]:
        """The ports whose new policy waits for a revocation's last step."""
        return self._policy_changes.keys()

    def apply(self, change: Change) -> None:
        keys = [*change.remove, *map(key_of, change.put)]
        before = {key: self._traits(key) for key in keys if key[0] in _READ_BY_PORTS}
        imposed = set(self.policy_index.mandatory)
        self.tracker.move_members(self.policy_index.apply(change))
        imposed.update(self.policy_index.mandatory)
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
        """The provider lane's batch: plugs, unplugs, and the first step of each revocation."""
        batch = Batch()
        dirty, self._dirty = self._dirty, {}
        dirty.update((id_, None) for id_ in self._early if self._has_touched_rules(id_))
        new = []
        for id_ in dirty:
            local = self.ports[id_]
            self._policy_changes.pop(id_, None)
            if local.bound is None or not self._can_open(id_, local):
                self._send(batch, id_, None)
            elif id_ not in self._established:
                new.append(id_)
            else:
                self._change_established(batch, id_, local.bound)
        self._serve_live_ports(batch, dirty)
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
        added = 0
        self._turn += 1
        # The steps of large revocations alternate with the queue's chunks.
        if not self._revocations or self._turn % 2:
            held = {pending for each in self._revocations for pending in each.pending}
            added, served = self.tracker.queue.take(batch, flows, held)
            self.tracker.requeue(served)
            if not all(map(len, served)):
                self._complete_early_ports(batch)
        if self._revocations and not batch:
            due = self._revocations[self._turn // 2 % len(self._revocations)]
            self._advance(batch, [due], (), min(self.revocation_step, (flows or CHUNK) // 2 + 1))
            self._complete_early_ports(batch)
        return batch, added

    def has_queued_rules(self, id_: str) -> bool:
        """Whether the switch lacks a change to the rules or members of this port's groups."""
        return any(map(len, self.tracker.reachable(self.ports[id_].groups)))

    def pending_for(self, keys: Iterable[Key]) -> Iterator[PendingFlows[Any]]:
        """The pending flows of these objects, and those that the objects need."""
        for kind, id_ in keys:
            if kind == "ports" and (port := self.policy_index.state.ports.get(id_)):
                yield from self.tracker.reachable(
                    self.ports[id_].groups if id_ in self.ports else ()
                )
                for group in port.security_groups:
                    yield from self.tracker.of_remote(Remote("security_groups", group))
            elif kind == "security_groups":
                yield from self.tracker.reachable([id_])
            elif kind == "address_groups":
                yield from self.tracker.of_remote(Remote(kind, id_))

    def _traits(self, key: Key) -> object:
        """The parts of another object on which a port's own flows, or its being open, depend."""
        value = self.policy_index.state.get(key)
        if isinstance(value, SecurityGroup):
            rule_sets = self.policy_index.summary(value.id).rule_sets
            own = value.tier, value.stateful, value.fault, value.apply_to, value.provider
            return *own, rule_sets
        return value.fault if isinstance(value, AddressGroup) else value

    def _dependents(self, key: Key, imposed: set[str]) -> Iterable[str]:
        """The local ports that may depend on an object. Only a direct reference is indexed."""
        kind, id_ = key
        if kind == "networks" or (kind == "security_groups" and id_ not in imposed):
            users = self.policy_index.state.users_of(key)
            return [user for kind, user in users if kind == "ports" and user in self.ports]
        return self.ports

    def _resolve(self, ports: Iterable[str], changed_groups: Iterable[str]) -> None:
        groups = dict.fromkeys(changed_groups)
        for id_ in ports:
            port = self.policy_index.state.ports.get(id_)
            is_local = port is not None and self._is_local(port)
            if not is_local and id_ not in self.ports:
                continue
            local = self.ports.setdefault(id_, LocalPort())
            for group in local.groups:
                self.tracker.stop_using(id_, group)
                groups[group] = None
            local.bound = local.error = None
            if port is not None and is_local:
                try:
                    local.bound = self._features.with_data(resolve(port, self.policy_index))
                except PolicyError as error:
                    local.error = str(error)
                for group in local.groups:
                    self.tracker.use(id_, group, port.project_id)
                    groups[group] = None
            else:
                self._features.forget_port(id_)
            self._dirty[id_] = None
        for group in groups:
            self.tracker.refresh(group)

    def _can_open(self, id_: str, local: LocalPort) -> bool:
        return id_ in self._ofports and local.phase != "down"

    def _has_touched_rules(self, id_: str) -> bool:
        touched = self.tracker.touched
        return bool(touched) and any(
            pending in touched for pending in self.tracker.reachable(self.ports[id_].groups)
        )

    def _change_established(self, batch: Batch, id_: str, new: BoundPort) -> None:
        """Sends the port now if it loses nothing, and otherwise leaves it to a revocation."""
        sent = self.ports[id_].sent
        if sent is not None and _identity(sent.port, sent.ofport) != _identity(
            new, self._ofports[id_]
        ):
            # Another port may be about to take its number or its MAC.
            self._send(batch, id_, None)
            sent = None
        old = sent.port.policy if sent and sent.port.provider_rules is None else None
        # A second filter that opens up must wait for the groups' revocations, as a new allow does.
        same = sent and old == new.policy and not self._features.filters_differ(sent.port, new)
        if old is not None and (same or self._only_gains_allows(old, new.policy)):
            self._send(batch, id_, new)
        else:
            self._policy_changes[id_] = PolicyChange(old, new.policy)

    def _only_gains_allows(self, old: PortPolicy, new: PortPolicy) -> bool:
        """A group that denies is no gain: even if it is loaded, what outranks it may not be."""
        if replace(old, groups=new.groups, lookups=new.lookups) != new:
            return False
        before, after = set(old.lookups.pages), set(new.lookups.pages)
        return (
            set(old.groups) <= set(new.groups)
            and before <= after
            and all(page.allows for page in after - before)
            and not any(each.narrows for each in self.tracker.reachable(g for _, g in new.groups))
        )

    def _serve_live_ports(self, batch: Batch, dirty: Collection[str]) -> None:
        """Starts the revocations that have just arisen. Most of them end in this batch."""
        touched, self.tracker.touched = self.tracker.touched, {}
        changing = set(self._policy_changes)
        groups = (each.id for each in touched if isinstance(each, PendingGroup))
        narrowing = {
            pending
            for pending in (*touched, *self.tracker.reachable(groups))
            if len(pending) and pending.narrows and concerns_live_port(pending, changing)
        }
        if narrowing or changing or self._revocations:
            self._find_revocations()
        due = [
            each
            for each in self._revocations
            if not (each.pending and narrowing.isdisjoint(each.pending))
            or any(id_ in dirty for id_ in each.changes)
        ]
        self._advance(batch, due, touched, self.revocation_step)

    def _advance(
        self, batch: Batch, due: list[Revocation], touched: Iterable[PendingRules[Any]], room: int
    ) -> None:
        prompt = dict.fromkeys(touched)
        for revocation in due:
            if revocation.advance(batch, self.revocation_step, room):
                prompt.update(dict.fromkeys(revocation.pending))
                for id_ in revocation.changes:
                    del self._policy_changes[id_]
                    self._send(batch, id_, self.ports[id_].bound)
            self.tracker.requeue(revocation.pending)
        if due:
            self._find_revocations()
        held = {pending for each in self._revocations for pending in each.pending}
        for pending in prompt:
            if pending not in held:
                self.tracker.take_prompt(batch, pending, self.revocation_step)
                self.tracker.touched.pop(pending, None)

    def _find_revocations(self) -> None:
        tracker = self.tracker
        self._revocations = find_revocations(tracker.groups, tracker.queue, self._policy_changes)

    def _complete_early_ports(self, batch: Batch) -> None:
        for id_ in list(self._early):
            self._complete_if_ready(batch, id_)

    def _complete_if_ready(self, batch: Batch, id_: str) -> bool:
        local = self.ports[id_]
        if self.has_queued_rules(id_):
            return False
        if any(self.policy_index.state.security_groups[group].partial for group in local.groups):
            return False
        self._established.add(id_)
        self._send(batch, id_, local.bound)
        return True

    def _send_provider_rules(
        self, batch: Batch, id_: str, choices: dict[object, ProviderChoice]
    ) -> None:
        local = self.ports[id_]
        assert local.bound is not None
        policy = local.bound.policy
        alike = policy.filtering, policy.groups
        if alike not in choices:
            choices[alike] = self._chooser.choose(policy, self.policy_index)
        self._send(batch, id_, replace(local.bound, provider_rules=choices[alike].rules))
        local.capped = choices[alike].capped

    def _send(self, batch: Batch, id_: str, port: BoundPort | None) -> None:
        local = self.ports[id_]
        before = [ranked.group for ranked in local.sent.port.policy.groups] if local.sent else []
        live = port is not None and port.provider_rules is None
        self.tracker.attach(id_, before, local.groups if port else (), live)
        plugged = Attachment(port, self._ofports[id_]) if port else None
        if plugged != local.sent:
            batch.ports[id_] = local.sent = plugged
        local.capped = False
        self._changed.add(id_)
        self._early.discard(id_)
        if port is not None and not live:
            self._early.add(id_)
        if port is None and local.bound is None and local.error is None:
            del self.ports[id_]
            self._established.discard(id_)


def _identity(port: BoundPort, ofport: int) -> tuple[int, str, int]:
    return ofport, port.network.id, port.policy.mac
