"""Tracks which groups and remotes this host needs, and keeps their pending flows in the queue."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from portwright.model import DIRECTIONS, Direction, RuleAction
from portwright.pipeline.batch import Batch
from portwright.policy import Address, PolicyIndex, ProviderChooser, Remote

from .deferred_queue import DeferredQueue
from .pending_rules import Link, PendingGroup, PendingMembers, PendingRules

_RemoteKey = tuple[Remote, Direction]


class GroupTracker:
    """The pending flows of every group that a local port uses, and of the remotes they name."""

    def __init__(self, policy_index: PolicyIndex, chooser: ProviderChooser) -> None:
        self._policy_index = policy_index
        self._chooser = chooser
        self.queue = DeferredQueue()
        self.groups: dict[str, PendingGroup] = {}
        self._remotes: dict[_RemoteKey, PendingMembers] = {}
        # What has changed since the provider lane last looked.
        self.touched: dict[PendingRules[Any], None] = {}

    def use(self, port: str, group: str, project: str) -> None:
        """Records that the state gives a port this group. `refresh` the group afterwards."""
        if group not in self.groups:
            owner = self._policy_index.state.security_groups[group].project_id
            self.groups[group] = PendingGroup(group, owner or project)
        self.groups[group].users.add(port)

    def stop_using(self, port: str, group: str) -> None:
        self.groups[group].users.discard(port)

    def attach(self, port: str, before: Iterable[str], after: Iterable[str], live: bool) -> None:
        """Records which groups a port has in the switch, and whether its packets reach them."""
        old = [self.groups[id_] for id_ in before if id_ in self.groups]
        new = [self.groups[id_] for id_ in after]
        were_live = {group: bool(group.live) for group in (*old, *new)}
        for group in old:
            group.plugged.discard(port)
            group.live.discard(port)
        for group in new:
            group.plugged.add(port)
            if live:
                group.live.add(port)
        flipped = [group for group, was in were_live.items() if was != bool(group.live)]
        self.touched.update((group, None) for group in flipped if group.live and len(group))
        self.requeue(flipped)

    def refresh(self, group_id: str) -> None:
        """Brings a group in line with the state, after its rules or its users have changed."""
        group = self.groups.get(group_id)
        if group is None:
            return
        new = self._policy_index.state.security_groups.get(group_id) if group.users else None
        if new is group.group:
            return
        group.follow(new)
        summary = self._policy_index.summary(group_id) if new else None
        if summary != group.summary:  # Or else the old object stays, which is quicker to compare.
            group.summary = summary
        self.touched[group] = None
        self.requeue([group])

    def move_members(self, moved: Mapping[Remote, Mapping[Address, bool]]) -> None:
        for remote, addresses in moved.items():
            for members in self.of_remote(remote):
                if members.groups:
                    members.want([address for address, joined in addresses.items() if joined])
                    members.unwant([address for address, joined in addresses.items() if not joined])
                    self.touched[members] = None
                    self.requeue([members])

    def of_remote(self, remote: Remote) -> list[PendingMembers]:
        found = (self._remotes.get((remote, direction)) for direction in DIRECTIONS)
        return [members for members in found if members is not None]

    def reachable(self, groups: Iterable[str]) -> Iterator[PendingRules[Any]]:
        """These groups and the remotes that they name. A remote may come more than once."""
        for id_ in groups:
            if (group := self.groups.get(id_)) is not None:
                yield group
                yield from group.remotes

    def take_prompt(self, batch: Batch, pending: PendingRules[Any], size: int) -> None:
        """Takes what live ports should not wait for: old denies, summaries and provider rules.

        Call it only if no revocation holds `pending` back.
        """
        if not any(group.live for group in pending.askers):
            return
        pending.take_stale(batch, size)
        if isinstance(pending, PendingGroup) and pending.missing and (group := pending.group):
            early = (r for r in pending.missing if self._chooser.is_provider_rule(group, r))
            pending.take_missing(batch, self._chooser.cap, only=early)
        self.requeue([pending])

    def requeue(self, changed: Iterable[object]) -> None:
        """Call it for whatever has been given work, or has had some taken."""
        for each in changed:
            if isinstance(each, PendingGroup):
                self._link_remotes(each)
                self.queue.update(each)
                if not (len(each) or each.group or each.users) and self.groups.get(each.id) is each:
                    del self.groups[each.id]
                    self._chooser.forget(each.id)
            elif isinstance(each, PendingMembers):
                self.queue.update(each)
                key = each.remote, each.direction
                if not (len(each) or each.groups) and self._remotes.get(key) is each:
                    del self._remotes[key]

    def _link_remotes(self, group: PendingGroup) -> None:
        """A remote stays loaded while a group names it, or its live ports still look there."""
        summaries = group.summary, group.summary_sent if group.live else None
        if summaries == group.linked:
            return
        group.linked = summaries
        named: dict[_RemoteKey, set[RuleAction]] = {}
        sent: set[_RemoteKey] = set()
        for is_sent, summary in enumerate(summaries):
            for _, direction, action, remote in summary.rule_sets if summary else ():
                if remote is not None:
                    named.setdefault((remote, direction), set()).add(action)
                    sent.update([(remote, direction)] if is_sent else ())
        before, group.remotes = group.remotes, []
        for key, actions in named.items():
            if key not in self._remotes:
                self._remotes[key] = PendingMembers(*key, group.project)
            members = self._remotes[key]
            if not members.groups:
                members.want(self._policy_index.members(members.remote))
            members.set_link(group, Link(frozenset(actions), key in sent))
            group.remotes.append(members)
        for members in before:
            if (members.remote, members.direction) not in named:
                members.set_link(group, None)
                if not members.groups:
                    members.unwant(self._policy_index.members(members.remote))
        self.requeue(dict.fromkeys(before + group.remotes))
