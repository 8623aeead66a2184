"""Which groups and remotes this host needs in the switch, and what of them may wait.

What a live port can reach may lack allows, and nothing else. So a port never passes more than its
newest policy, however far behind the queue is. When a change takes something from a live port, all
that the port still lacks goes in the same bundle, since that may be what replaces it.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from portwright.model import DIRECTIONS, Direction
from portwright.pipeline.subjects import Batch
from portwright.policy import Address, Directory, ProviderChooser, Remote

from .deferred_queue import Backlog, DeferredQueue, GroupLoad, RemoteLoad


class Loads:
    def __init__(self, directory: Directory, chooser: ProviderChooser) -> None:
        self._directory = directory
        self._chooser = chooser
        self.queue = DeferredQueue()
        self.groups: dict[str, GroupLoad] = {}
        self._remotes: dict[tuple[Remote, Direction], RemoteLoad] = {}
        # The groups whose flows, members or live ports have changed since the last bundle.
        self.touched: dict[GroupLoad, None] = {}

    def use(self, port: str, group: str, project: str) -> GroupLoad:
        if group not in self.groups:
            owner = self._directory.state.security_groups[group].project_id
            self.groups[group] = GroupLoad(group, owner or project)
        load = self.groups[group]
        load.users.add(port)
        return load

    def refresh(self, group_id: str) -> None:
        """Brings a group's backlog in line with the state, after its rules or its users changed."""
        load = self.groups.get(group_id)
        if load is None:
            return
        old = load.group
        new = self._directory.state.security_groups.get(group_id) if load.users else None
        if old is new:
            return
        if old is None or new is None:
            load.want(dict.fromkeys(new.rules) if new else ())
            load.unwant(dict.fromkeys(old.rules) if old else ())
        else:
            before, after = set(old.rules), set(new.rules)
            load.want(after - before)
            load.unwant(before - after)
        load.group = new
        outline = self._directory.outline(group_id) if new else None
        if outline != load.outline:
            load.outline = outline
            self._link_remotes(load)
        self.touched[load] = None
        self._requeue([load])

    def move_members(self, moved: Mapping[Remote, Mapping[Address, bool]]) -> None:
        for remote, addresses in moved.items():
            for load in self.of_remote(remote):
                if load.groups:
                    load.want(address for address, joined in addresses.items() if joined)
                    load.unwant(address for address, joined in addresses.items() if not joined)
                    self.touched.update(dict.fromkeys(load.groups))
                    self._requeue([load])

    def of_remote(self, remote: Remote) -> list[RemoteLoad]:
        found = (self._remotes.get((remote, direction)) for direction in DIRECTIONS)
        return [load for load in found if load is not None]

    def reachable(self, groups: Iterable[str]) -> Iterator[Backlog[Any]]:
        for id_ in groups:
            if (load := self.groups.get(id_)) is not None:
                yield load
                yield from load.remotes

    def take_touched(self, batch: Batch) -> set[str]:
        """Takes what live ports must get at once. Returns those that lose something by it."""
        narrowed: list[GroupLoad] = []
        live = [load for load in self.touched if load.live]
        self.touched = {}
        for load in live:
            if load.stale or any(rule.action == "deny" for rule in load.missing):
                narrowed.append(load)
            for remote in load.remotes:
                if remote.stale or (remote.missing and remote.groups[load]):
                    narrowed += remote.groups
        for load in live:
            load.take_outline(batch)
            if load.missing and (group := load.group):
                early = (r for r in load.missing if self._chooser.is_provider_rule(group, r))
                load.take_missing(batch, self._chooser.cap, only=early)
        self._requeue(live)
        narrowed = [load for load in dict.fromkeys(narrowed) if load.live]
        self.take_all(batch, (load.id for load in narrowed))
        if not self.queue:
            return set()
        return {port for load in narrowed for port in load.live}

    def take_all(self, batch: Batch, groups: Iterable[str]) -> None:
        behind = [load for load in dict.fromkeys(self.reachable(groups)) if len(load)]
        for load in behind:
            load.take_all(batch)
        self._requeue(behind)

    def take_chunk(self, batch: Batch, flows: int) -> tuple[int, bool]:
        """Returns the number of new flows, and whether some group or remote is now whole."""
        added, served = self.queue.take(batch, flows)
        self._requeue(served)
        return added, not all(map(len, served))

    def _link_remotes(self, group: GroupLoad) -> None:
        named: dict[tuple[Remote, Direction], bool] = {}
        for rule_set in group.outline.rule_sets if group.outline else ():
            if rule_set.remote is not None:
                key = rule_set.remote, rule_set.direction
                named[key] = named.get(key, False) or rule_set.action == "deny"
        before, group.remotes = group.remotes, []
        for key, denies in named.items():
            if key not in self._remotes:
                self._remotes[key] = RemoteLoad(*key, group.project)
            load = self._remotes[key]
            if not load.groups:
                load.want(self._directory.members(load.remote))
            load.groups[group] = denies
            group.remotes.append(load)
        for load in before:
            if (load.remote, load.direction) not in named:
                del load.groups[group]
                if not load.groups:
                    load.unwant(self._directory.members(load.remote))
        self._requeue(dict.fromkeys(before + group.remotes))

    def _requeue(self, loads: Iterable[Backlog[Any]]) -> None:
        for load in loads:
            self.queue.update(load)
            if len(load):
                continue
            if isinstance(load, GroupLoad) and load.group is None and not load.users:
                self.groups.pop(load.id, None)
                self._chooser.forget(load.id)
            elif isinstance(load, RemoteLoad) and not load.groups:
                self._remotes.pop((load.remote, load.direction), None)
