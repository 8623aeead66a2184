"""Takes permissions from live ports, at once if that is a small change and else in chunks.

Two things must hold after every bundle. No port passes what both its old and its new policy deny,
and nothing stops that both allow. They pull against each other: the first wants old allows gone
before new ones come, and the second wants the opposite.

So all that narrows a port's traffic goes first, and its other queued rules are held back until
then. The exception is a *replacement*: a queued allow that overlaps the traffic being taken away.
It goes in the same bundle or an earlier one. Where no such order is safe, because denies or a
port's list of groups change too, whatever no packet can reach yet is loaded in chunks, and the
rest goes in one bundle. No I/O happens here.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias, TypeVar

from portwright.model import TIERS, Direction, Rule, RuleAction
from portwright.pipeline.batch import Batch
from portwright.policy import Address, PortPolicy, Remote, RuleSet, clause_of
from portwright.policy.overlap import (
    ALL_SERVICES,
    Extent,
    OverlapIndex,
    Span,
    extent_of,
    meet,
    span_of,
)

from .pending_rules import Counts, PendingGroup, PendingMembers, PendingRules

_Pending: TypeAlias = PendingRules[Any]
_Kind = TypeVar("_Kind", PendingGroup, PendingMembers)
_Work: TypeAlias = tuple[_Pending, Any]

# In the time that one flow takes, this many rules can be indexed, or searched for replacements.
_INDEXED_PER_FLOW = 4
_SEARCHES_PER_FLOW = 8


class PolicyChange(NamedTuple):
    """A live port's new policy, which is not sent yet. `old` is `None` if the port is closed."""

    old: PortPolicy | None
    new: PortPolicy


class _Loss(NamedTuple):
    """Traffic that stops passing. Only an allow in a tier before `tier` can stand in for it.

    A member that leaves a remote gets nothing from the other rules that name that `remote`.
    """

    direction: Direction
    extent: Extent
    tier: int = len(TIERS)
    remote: Remote | None = None


class _Allows(NamedTuple):
    """Queued allows of one rule set: its rules, or the members that they match for `services`."""

    pending: _Pending
    items: OverlapIndex[Any]
    rule_set: RuleSet
    tier: int
    services: Sequence[Span] = (ALL_SERVICES,)

    def replacing(self, loss: _Loss) -> Iterable[Any]:
        if self.rule_set.direction != loss.direction or self.tier >= loss.tier:
            return ()
        is_rules = isinstance(self.pending, PendingGroup)
        if is_rules and loss.remote is not None and self.rule_set.remote == loss.remote:
            return ()
        if not any(meet(span, loss.extent.services) for span in self.services):
            return ()
        return self.items.overlapping(loss.extent)


class Revocation:
    """Pending rules and port changes that must keep their order, because ports share them.

    It has no state of its own, and is worked out anew from the queue for each step.
    """

    def __init__(
        self,
        groups: Mapping[str, PendingGroup],
        pending: list[_Pending],
        changes: dict[str, PolicyChange],
    ) -> None:
        self.pending = pending
        self.changes = changes
        self._groups = groups

    def advance(self, batch: Batch, size: int, room: int) -> bool:
        """Takes the next step, and returns whether it was the last.

        A step ends once it has `room` flows, and keeps up to `size` together that belong together.
        The caller sends the ports in `changes` with the last step.
        """
        if self._needs_one_bundle():
            return self._finish(batch, size)
        if not self._index(room):
            return False
        for group in self._only(PendingGroup):
            group.take_summary(batch)
        # The smallest goes first, so that a small revocation does not wait for a large one.
        for pending in sorted(self.pending, key=lambda each: each.counts.narrowing):
            for item in list(islice(pending.narrowing(), max(room, 0) + 1)):
                if room <= 0:
                    return False
                found = list(islice(self._replacements(self._losses(pending, item)), size + 1))
                if not all(self._may_go_early(allows) for allows, _ in found):
                    return self._finish(batch, size)
                work = [(allows.pending, replacement) for allows, replacement in found]
                if len(work) > size:
                    _take(batch, work[:size])
                    return False
                room -= _take(batch, [*work, (pending, item)])
                room -= len(self._allows) // _SEARCHES_PER_FLOW
            if isinstance(pending, PendingGroup):
                pending.take_summary(batch)  # Its old rule sets go with their last rule.
        return not any(pending.narrows for pending in self.pending)

    def _needs_one_bundle(self) -> bool:
        if self.changes or any(group.changes_pages for group in self._only(PendingGroup)):
            return True
        rules, members = _total(self._only(PendingGroup)), _total(self._only(PendingMembers))
        mixed = (each.counts for each in self._only(PendingMembers))
        return bool(
            # An old deny must go with the old allow that outranks it, and after the others.
            (rules.old_denies + members.old_denies and rules.old_allows + members.old_allows)
            # A new deny rule must not meet an old member, nor an old one a new member.
            or (rules.new_denies and members.old_denies)
            or (rules.old_denies and members.new_denies)
            # A member of a remote that both allows and denies name narrows and widens at once.
            or any(counts.new_allows and counts.new_denies for counts in mixed)
        )

    def _may_go_early(self, allows: _Allows) -> bool:
        """Whether these allows pass only what the new policy does, as the switch stands now."""
        if _total(self.pending).new_denies:
            return False
        if isinstance(members := allows.pending, PendingMembers):
            return not any(group.had_rule_for(members.remote) for group in self._askers(members))
        remote = allows.rule_set.remote
        return not any(each.remote == remote and each.stale for each in self._only(PendingMembers))

    def _finish(self, batch: Batch, size: int) -> bool:
        """Takes all that is left as one bundle, once what no packet can reach yet is loaded."""
        losses = self._all_losses(size) if any(p.counts.new_allows for p in self._kept) else []
        if losses and not self._index(size):
            return False
        unreachable = [pending for pending in self._kept if not pending.reachable]
        early = list(islice(self._required(unreachable, losses), size + 1))
        if len(early) > size:
            _take(batch, early[:size])
            return False
        _take(batch, list(self._required(self._kept, losses)))
        for group in self._kept:
            if isinstance(group, PendingGroup):
                group.take_summary(batch)
        return True

    def _required(self, among: list[_Pending], losses: list[_Loss] | None) -> Iterator[_Work]:
        """What of these must be in with the last step. With `losses` unknown, that is all."""
        seen: set[_Work] = set()
        if losses is None:
            work = ((each, item) for each in among for item in chain(each.stale, each.missing))
        else:
            own = ((p, item) for p in among for item in chain(p.narrowing(), p.old_denies()))
            found = self._replacements(losses, set(among)) if losses else ()
            work = (pair for pair in chain(own, ((a.pending, item) for a, item in found)))
        for pair in work:
            if pair not in seen:
                seen.add(pair)
                yield pair

    def _all_losses(self, size: int) -> list[_Loss] | None:
        """What the last step takes away, or `None` if that is too much to list."""
        parts: list[Iterable[_Loss]] = []
        budget = size * _SEARCHES_PER_FLOW
        lost, gained = set[str](), set[str]()
        for old, new in self.changes.values():
            if old is None or old.filtering is not new.filtering:
                return None
            before, after = ({id_: tier for tier, id_ in each.groups} for each in (old, new))
            if any(after.get(id_, tier) != tier for id_, tier in before.items()):
                return None
            lost |= before.keys() - after.keys()
            gained |= after.keys() - before.keys()
        wholes: list[tuple[set[str], RuleAction]] = [(lost, "allow"), (gained, "deny")]
        for ids, action in wholes:
            for group in (self._groups[id_] for id_ in sorted(ids)):
                summaries = filter(None, (group.summary, group.summary_sent))
                if any(s.action == action for summary in summaries for s in summary.rule_sets):
                    rules = list(islice(group.rules(), budget + 1))
                    if (budget := budget - len(rules)) < 0:
                        return None
                    parts += (self._losses(group, r) for r in rules if r.action == action)
        for pending in self._kept:
            items = list(islice(pending.narrowing(), budget + 1)) if pending.reachable else []
            if (budget := budget - len(items)) < 0:
                return None
            parts += (self._losses(pending, item) for item in items)
        return list(chain.from_iterable(parts))

    def _losses(self, pending: _Pending, item: Any) -> Iterator[_Loss]:
        if isinstance(pending, PendingGroup):
            return _losses_by_rule(pending, item)
        assert isinstance(pending, PendingMembers)
        return self._losses_by_member(pending, item)

    def _losses_by_member(self, members: PendingMembers, member: Address) -> Iterator[_Loss]:
        leaves, addresses = member in members.stale, span_of(member[0])
        action: RuleAction = "allow" if leaves else "deny"
        for group in self._askers(members):
            rule_set = RuleSet(group.id, members.direction, action, members.remote)
            for services in group.services(rule_set):
                loss = _Loss(members.direction, Extent(services, addresses))
                yield (
                    loss._replace(remote=members.remote)
                    if leaves
                    else loss._replace(tier=group.tier)
                )

    def _replacements(
        self, losses: Iterable[_Loss], among: set[_Pending] | None = None
    ) -> Iterator[tuple[_Allows, Any]]:
        """With nothing queued, `losses` is not even looked at."""
        candidates = [a for a in self._allows if among is None or a.pending in among]
        seen: set[_Work] = set()
        for loss in losses if candidates else ():
            for allows in candidates:
                for item in allows.replacing(loss):
                    if (allows.pending, item) not in seen:
                        seen.add((allows.pending, item))
                        yield allows, item

    def _index(self, size: int) -> bool:
        """Indexes some more of the queued allows. Returns whether all of them are indexed."""
        room = size * _INDEXED_PER_FLOW + 1
        for pending in self._kept:
            if pending.counts.new_allows and not (room := room - pending.index_more(room)):
                return False
        return True

    @cached_property
    def _allows(self) -> list[_Allows]:
        found = []
        for pending in (each for each in self._kept if each.counts.new_allows):
            for rule_set, index in pending.indexes.items():
                if rule_set is not None and isinstance(pending, PendingGroup):
                    found.append(_Allows(pending, index, rule_set, pending.tier))
                elif isinstance(pending, PendingMembers):
                    for group in self._askers(pending):
                        own = RuleSet(group.id, pending.direction, "allow", pending.remote)
                        found.append(_Allows(pending, index, own, group.tier, group.services(own)))
        return found

    @cached_property
    def _kept(self) -> list[_Pending]:
        """What live ports will still reach afterwards. The queue removes the rest."""
        return [each for each in self.pending if any(map(self._stays_live, each.askers))]

    def _stays_live(self, group: PendingGroup) -> bool:
        return not (group.users.isdisjoint(group.live) and group.users.isdisjoint(self.changes))

    def _askers(self, members: PendingMembers) -> Iterator[PendingGroup]:
        return (group for group in members.groups if group.live or self._stays_live(group))

    def _only(self, kind: type[_Kind]) -> list[_Kind]:
        return [each for each in self.pending if isinstance(each, kind)]


def find_revocations(
    groups: Mapping[str, PendingGroup],
    queued: Iterable[object],
    changes: Mapping[str, PolicyChange],
) -> list[Revocation]:
    """Divides the narrowing work into parts that no port shares, each with what it holds back."""
    changing = set(changes)
    rest = [
        _Part(each, changing)
        for each in queued
        if isinstance(each, PendingRules) and concerns_live_port(each, changing)
    ]
    rest += (_Part(id_, changing) for id_ in changes)
    found = []
    while seed := next((part for part in rest if part.narrows), None):
        rest.remove(seed)
        parts, joined = [], [seed]
        narrowed, reached = set[str](), set[str]()
        while joined:
            parts += joined
            for part in joined if rest else ():
                reached |= part.ports
                narrowed |= part.ports if part.narrows else set()
            # Two parts that only widen need no order, so they do not join each other.
            joined = [p for p in rest if not p.ports.isdisjoint(reached if p.narrows else narrowed)]
            rest = [part for part in rest if part not in joined] if joined else rest
        pending = [part.subject for part in parts if not isinstance(part.subject, str)]
        own = {p.subject: changes[p.subject] for p in parts if isinstance(p.subject, str)}
        found.append(Revocation(groups, pending, own))
    return found


def concerns_live_port(pending: _Pending, changing: set[str]) -> bool:
    return any(group.live or not group.users.isdisjoint(changing) for group in pending.askers)


class _Part:
    """Pending rules, or the id of a port whose policy changes, with the ports that it concerns."""

    def __init__(self, subject: _Pending | str, changing: set[str]) -> None:
        self.subject = subject
        self.narrows = isinstance(subject, str) or subject.narrows
        self._changing = changing

    @cached_property
    def ports(self) -> set[str]:
        if isinstance(self.subject, str):
            return {self.subject}
        groups = self.subject.askers
        return set[str]().union(*(g.live | (g.users & self._changing) for g in groups))


def _losses_by_rule(group: PendingGroup, rule: Rule) -> Iterator[_Loss]:
    if (clause := clause_of(group.id, rule)) is not None:
        tier = group.tier if rule.action == "deny" else len(TIERS)
        yield _Loss(rule.direction, extent_of(clause), tier)


def _total(pending: Iterable[_Pending]) -> Counts:
    return Counts(*map(sum, zip((0, 0, 0, 0), *(each.counts for each in pending), strict=True)))


def _take(batch: Batch, work: Iterable[_Work]) -> int:
    items: dict[_Pending, list[Any]] = {}
    for pending, item in work:
        items.setdefault(pending, []).append(item)
    return sum(pending.take(batch, own) for pending, own in items.items())
