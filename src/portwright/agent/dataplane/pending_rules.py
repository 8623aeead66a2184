"""What each security group and each remote still lacks in the switch, or has too much of.

A pending item *narrows* what a port passes if it is a new deny or an old allow, and *widens* it
otherwise. A remote's members count as allows or denies by the rules that name the remote.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, product
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from portwright.model import DIRECTIONS, TIERS, Direction, Rule, RuleAction, SecurityGroup
from portwright.pipeline.batch import Batch
from portwright.policy import (
    PORTED,
    Address,
    Clause,
    GroupSummary,
    Member,
    Remote,
    RuleSet,
    clause_of,
)
from portwright.policy.groups import ACTIONS
from portwright.policy.overlap import Extent, OverlapIndex, Span, extent_of, services_of, span_of

from .pending_flows import PendingFlows

_Item = TypeVar("_Item")

# More rules than this on one remote and protocol count as one range, from first port to last.
_MOST_SERVICES = 64


class Counts(NamedTuple):
    """How many pending items there are of each kind."""

    new_allows: int
    new_denies: int
    old_allows: int
    old_denies: int

    @property
    def narrowing(self) -> int:
        return self.new_denies + self.old_allows


class PendingRules(PendingFlows[_Item]):
    """The pending rules of a group, or the pending members of a remote.

    Once a revocation has asked, it keeps its new allows indexed by what they match.
    """

    def __init__(self, project: str) -> None:
        super().__init__(project)
        self.indexes: dict[RuleSet | None, OverlapIndex[_Item]] = {}
        self._indexed: dict[_Item, OverlapIndex[_Item]] = {}
        self._unindexed: dict[_Item, None] | None = None

    @property
    def counts(self) -> Counts:
        raise NotImplementedError

    @property
    def narrows(self) -> bool:
        """Whether some of it would take something from a port."""
        return bool(self.counts.narrowing)

    @property
    def reachable(self) -> bool:
        """Whether packets are looked up in it, as the switch stands now."""
        raise NotImplementedError

    @property
    def askers(self) -> Iterable["PendingGroup"]:
        """The groups through which a port can reach it."""
        raise NotImplementedError

    @property
    def awaited(self) -> bool:
        return any(group.plugged for group in self.askers)

    def narrowing(self) -> Iterator[_Item]:
        """New denies and then old allows, the newest first."""
        raise NotImplementedError

    def old_denies(self) -> Iterable[_Item]:
        raise NotImplementedError

    def take(self, batch: Batch, items: Collection[_Item]) -> int:
        """Takes these additions and removals. Returns roughly how many flows they change."""
        added = [item for item in items if item in self.missing]
        removed = [item for item in items if item in self.stale]
        self._take_removals(batch, removed)
        return len(removed) + (self.take_missing(batch, float("inf"), added) if added else 0)

    def index_more(self, limit: int) -> int:
        """Indexes up to `limit` more of the missing items, and returns how many."""
        if self._unindexed is None:
            self._unindexed = dict(self.missing)
        items = list(islice(self._unindexed, limit))
        entries: dict[RuleSet | None, list[tuple[_Item, Extent]]] = {}
        for item in items:
            del self._unindexed[item]
            if (entry := self._index_entry(item)) is not None:
                entries.setdefault(entry[0], []).append((item, entry[1]))
        for key, own in entries.items():
            index = self.indexes.setdefault(key, OverlapIndex())
            index.add_all(own)
            self._indexed.update((item, index) for item, _ in own)
        return len(items)

    def _index_entry(self, item: _Item) -> tuple[RuleSet | None, Extent] | None:
        raise NotImplementedError

    def _moved(self, items: Iterable[_Item]) -> None:
        if self._unindexed is None:
            return
        if not self.missing:
            self.indexes, self._indexed, self._unindexed = {}, {}, None
            return
        for item in items:
            if item not in self.missing:
                self._unindexed.pop(item, None)
                if (index := self._indexed.pop(item, None)) is not None:
                    index.discard(item)
            elif item not in self._indexed:
                self._unindexed[item] = None


class PendingGroup(PendingRules[Rule]):
    """One security group's pending rules and summary.

    `users` are the local ports that the state gives the group. `plugged` are those that have it
    in the switch, and `live` those of them whose packets are looked up in it.
    """

    def __init__(self, id_: str, project: str) -> None:
        super().__init__(project)
        self.id = id_
        self.group: SecurityGroup | None = None
        self.summary: GroupSummary | None = None
        self.summary_sent: GroupSummary | None = None
        self.remotes: list[PendingMembers] = []
        # The summaries from which `remotes` was worked out.
        self.linked: tuple[GroupSummary | None, GroupSummary | None] = None, None
        self.users: set[str] = set()
        self.plugged: set[str] = set()
        self.live: set[str] = set()
        self._new_denies: dict[Rule, None] = {}
        self._old_denies: dict[Rule, None] = {}
        self._services: dict[RuleSet, list[Span]] | None = None
        self._old_remotes: set[str | None] = set()

    def __len__(self) -> int:
        return super().__len__() + (self.summary != self.summary_sent)

    @property
    def tier(self) -> int:
        return TIERS.index(self.group.tier) if self.group else len(TIERS)

    @property
    def counts(self) -> Counts:
        new, old = len(self._new_denies), len(self._old_denies)
        return Counts(len(self.missing) - new, new, len(self.stale) - old, old)

    @property
    def narrows(self) -> bool:
        return super().narrows or self.changes_pages

    @property
    def changes_pages(self) -> bool:
        """Whether rule sets would move to pages that the live ports do not ask yet."""
        new, sent = self.summary, self.summary_sent
        if new is None or sent is None or new == sent:
            return False
        both = sent.union(new)
        sizes = ((len(sent.pages(*k)), len(both.pages(*k))) for k in product(DIRECTIONS, ACTIONS))
        return any(before not in (0, after) for before, after in sizes)

    @property
    def reachable(self) -> bool:
        return bool(self.live)

    @property
    def askers(self) -> Iterable["PendingGroup"]:
        return (self,)

    def follow(self, new: SecurityGroup | None) -> None:
        """Takes a new version of the group, or `None` if no port needs it."""
        old, self.group, self._services = self.group, new, None
        if old is None or new is None:
            self.want(dict.fromkeys(new.rules) if new else ())
            self.unwant(dict.fromkeys(old.rules) if old else ())
        else:
            before, after = set(old.rules), set(new.rules)
            self.want(after - before)
            self.unwant(before - after)

    def rules(self) -> Iterator[Rule]:
        """Every rule that the switch has or is to get."""
        return chain(self.stale, self.group.rules if self.group else ())

    def narrowing(self) -> Iterator[Rule]:
        old_allows = (rule for rule in reversed(self.stale) if rule.action == "allow")
        return chain(reversed(self._new_denies), old_allows if self.counts.old_allows else ())

    def old_denies(self) -> Iterable[Rule]:
        return self._old_denies

    def services(self, rule_set: RuleSet) -> list[Span]:
        """At least the services that the rules of a set with a remote match."""
        return self._summarised().get(rule_set, [])

    def had_rule_for(self, remote: Remote) -> bool:
        """Whether a rule that is still to be removed may name the remote."""
        self._summarised()
        return bool(self.stale) and remote.id in self._old_remotes

    def take_summary(self, batch: Batch) -> None:
        """A live group keeps its old rule sets until their rules are gone."""
        summary = self.summary
        if self.live and self.stale and summary and self.summary_sent not in (None, summary):
            assert self.summary_sent is not None
            summary = summary.union(self.summary_sent)
        if summary != self.summary_sent:
            batch.groups[self.id] = self.summary_sent = summary

    def take_stale(self, batch: Batch, limit: int | None = None) -> int:
        taken = super().take_stale(batch, limit)
        self.take_summary(batch)
        return taken

    def _subject(self, item: Rule) -> Clause | None:
        return clause_of(self.id, item)

    def _index_entry(self, item: Rule) -> tuple[RuleSet, Extent] | None:
        clause = clause_of(self.id, item) if item.action == "allow" else None
        return (clause.rule_set, extent_of(clause)) if clause else None

    def _moved(self, items: Iterable[Rule]) -> None:
        super()._moved(items)
        for rule in [rule for rule in items if rule.action == "deny"]:
            for denies, among in ((self._new_denies, self.missing), (self._old_denies, self.stale)):
                if rule in among:
                    denies[rule] = None
                else:
                    denies.pop(rule, None)

    def _summarised(self) -> dict[RuleSet, list[Span]]:
        if self._services is None:
            self._old_remotes = {r.remote_group_id or r.remote_address_group_id for r in self.stale}
            self._services = {}
            for rule in _remote_rules(self.rules()):
                if (clause := clause_of(self.id, rule)) is not None:
                    self._services.setdefault(clause.rule_set, []).append(services_of(clause))
        return self._services


class Link(NamedTuple):
    """How one group names a remote. `sent` says that its live ports already look there."""

    actions: frozenset[RuleAction]
    sent: bool


class PendingMembers(PendingRules[Address]):
    """The pending members of one remote in one direction. `groups` are those that name it."""

    def __init__(self, remote: Remote, direction: Direction, project: str) -> None:
        super().__init__(project)
        self.remote = remote
        self.direction: Direction = direction
        self.groups: dict[PendingGroup, Link] = {}
        self._actions: Counter[RuleAction] = Counter()

    @property
    def counts(self) -> Counts:
        sizes = product((self.missing, self.stale), ("allow", "deny"))
        return Counts(*(len(items) if self._named_by(action) else 0 for items, action in sizes))

    @property
    def reachable(self) -> bool:
        return any(link.sent for link in self.groups.values())

    @property
    def askers(self) -> Iterable[PendingGroup]:
        return self.groups

    def set_link(self, group: PendingGroup, link: Link | None) -> None:
        if (old := self.groups.pop(group, None)) is not None:
            self._actions.subtract(old.actions)
        if link is not None:
            self.groups[group] = link
            self._actions.update(link.actions)

    def narrowing(self) -> Iterator[Address]:
        new_denies = reversed(self.missing) if self._named_by("deny") else ()
        return chain(new_denies, reversed(self.stale) if self._named_by("allow") else ())

    def old_denies(self) -> Iterable[Address]:
        return self.stale if self._named_by("deny") else ()

    def _named_by(self, action: str) -> bool:
        return self._actions["allow" if action == "allow" else "deny"] > 0

    def _subject(self, item: Address) -> Member:
        return Member(self.remote, self.direction, *item)

    def _index_entry(self, item: Address) -> tuple[None, Extent]:
        return None, Extent(addresses=span_of(item[0]))


def _remote_rules(rules: Iterable[Rule]) -> Iterator[Rule]:
    """The rules that name a remote, with each long run of similar ones as one wider rule."""
    alike: dict[object, list[Rule]] = {}
    for rule in rules:
        remotes = rule.remote_group_id, rule.remote_address_group_id
        if remotes != (None, None):
            key = remotes, rule.direction, rule.action, rule.ethertype, rule.protocol, rule.fault
            alike.setdefault(key, []).append(rule)
    for run in alike.values():
        if len(run) <= _MOST_SERVICES:
            yield from run
        elif run[0].protocol in PORTED:
            low = min(rule.port_range_min or 0 for rule in run)
            high = max(rule.port_range_max or 0xFFFF for rule in run)
            yield replace(run[0], port_range_min=low, port_range_max=high)
        else:
            yield replace(run[0], port_range_min=None, port_range_max=None)
