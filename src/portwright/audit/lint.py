"""Finds rules that never decide a packet, and rules that let the whole world in.

A rule counts as covered only by one other rule, whoever is in the groups that they name. So a
finding stays true as ports come and go.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

from msgspec import Struct

from portwright.model import TIERS, Rule, SecurityGroup
from portwright.policy import (
    Clause,
    PolicyError,
    PolicyIndex,
    Prefix,
    Remote,
    clause_of,
    limitation,
    rule_name,
)
from portwright.policy.overlap import services_of

from .traffic import ADDRESSES, rank_of
from .words import rule_in_words

FindingKind = Literal["shadowed", "redundant", "world-open", "unenforceable"]


class Finding(Struct, frozen=True):
    """One remark on a rule.

    `index` is the rule's place in its group, from 0.
    """

    kind: FindingKind
    group: str
    rule: str
    index: int
    message: str


class _Entry(NamedTuple):
    """In this order, an entry sorts after each one that covers it."""

    start: int
    negated_end: int
    ordinary: bool
    place: int


class _Covers:
    """Some rules of one group, indexed by address and then by service."""

    def __init__(self, clauses: Iterable[tuple[_Entry, Clause]]) -> None:
        self._entries: dict[object, list[_Entry]] = defaultdict(list)
        self._lengths: set[int] = set()
        for entry, clause in clauses:
            self._entries[_address_key(clause)].append(entry)
            self._lengths.add(clause.prefix.length)
        self._widest: dict[object, list[_Entry]] = {}
        for key, entries in self._entries.items():
            entries.sort()
            self._widest[key] = list(accumulate(entries, _further))

    def find(self, entry: _Entry, clause: Clause, *, among_own: bool = False) -> int | None:
        """The index of a rule that matches all that this one does. Of equals, the first stands."""
        own = _address_key(clause)
        for key in dict.fromkeys((*self._wider_keys(clause), own)):
            if key not in self._widest:
                continue
            if among_own and key == own:
                count = bisect_right(self._entries[key], entry._replace(place=entry.place - 1))
            else:
                count = bisect_right(self._entries[key], entry.start, key=lambda e: e.start)
            if count and (widest := self._widest[key][count - 1]).negated_end <= entry.negated_end:
                return widest.place
        return None

    def _wider_keys(self, clause: Clause) -> Iterator[object]:
        version, address, own_length = (
            clause.prefix.version,
            clause.prefix.address,
            clause.prefix.length,
        )
        for length in sorted(n for n in self._lengths if n <= own_length):
            size = ADDRESSES[version] >> length
            yield clause.rule_set.direction, Prefix(version, address // size * size, length), None


def _further(first: _Entry, second: _Entry) -> _Entry:
    return first if first.negated_end <= second.negated_end else second


def _address_key(clause: Clause) -> object:
    return clause.rule_set.direction, clause.prefix, clause.rule_set.remote


class _Group:
    """A security group, with its rules as clauses."""

    def __init__(self, group: SecurityGroup) -> None:
        self.group = group
        self.clauses: list[tuple[_Entry, Clause]] = []
        for index, rule in enumerate(group.rules):
            if (clause := clause_of(group.id, rule)) is not None:
                start, end = services_of(clause)
                self.clauses.append((_Entry(start, -end, not rule.provider, index), clause))
        self.covers, self.provider_covers = {}, {}
        for action in ("allow", "deny"):
            own = [pair for pair in self.clauses if pair[1].rule_set.action == action]
            self.covers[action] = _Covers(own)
            self.provider_covers[action] = _Covers(pair for pair in own if not pair[0].ordinary)

    def rank(self, action: str) -> int:
        return rank_of(TIERS.index(self.group.tier), action)

    def name(self, index: int) -> str:
        rule = self.group.rules[index]
        return f"rule {rule_name(rule, index)} of group {self.group.id} ({rule_in_words(rule)})"


def lint(policy_index: PolicyIndex) -> list[Finding]:
    groups = {id_: _Group(group) for id_, group in policy_index.state.security_groups.items()}
    companions = _companions(policy_index)
    findings = []
    for id_, own in groups.items():
        beside = [groups[other] for other in sorted(companions[id_] | {id_})]
        found = {e.place: _judge(e, clause, own, beside, policy_index) for e, clause in own.clauses}
        for index, rule in enumerate(own.group.rules):
            for kind, why in filter(None, [_unenforceable(rule), found.get(index)]):
                message = f"{rule_in_words(rule)}: {why}"
                findings.append(Finding(kind, id_, rule_name(rule, index), index, message))
    return findings


def _companions(policy_index: PolicyIndex) -> dict[str, set[str]]:
    """For each group, those that every port with it has too."""
    shared: dict[str, set[str]] = {}
    for port in policy_index.state.ports.values():
        try:
            groups = {ranked.group for ranked in policy_index.policy(port).groups}
        except PolicyError:
            continue
        for id_ in groups:
            shared[id_] = shared.get(id_, groups) & groups
    everywhere = {id_ for id_, group in policy_index.mandatory.items() if group.apply_to == "all"}
    return {id_: shared.get(id_, everywhere) for id_ in policy_index.state.security_groups}


def _unenforceable(rule: Rule) -> tuple[FindingKind, str] | None:
    if (cause := limitation(rule)) is None:
        return None
    effect = "it grants nothing" if rule.action == "allow" else "it denies more than it says"
    return "unenforceable", f"{cause}, so {effect}"


def _judge(
    entry: _Entry, clause: Clause, own: _Group, beside: list[_Group], policy_index: PolicyIndex
) -> tuple[FindingKind, str] | None:
    action = clause.rule_set.action
    opposite = "deny" if action == "allow" else "allow"
    for other in beside:
        outranks = other.rank(opposite) < own.rank(action)
        if outranks and (index := other.covers[opposite].find(entry, clause)) is not None:
            return "shadowed", f"it never takes effect, because {other.name(index)} comes first"
    # Only another provider rule can stand in for one.
    covers = (own.covers if entry.ordinary else own.provider_covers)[action]
    if (index := covers.find(entry, clause, among_own=True)) is not None:
        return "redundant", f"{own.name(index)} already covers it"
    if (clause.rule_set.direction, action) == ("ingress", "allow") and _is_world(
        clause, policy_index
    ):
        return "world-open", f"it admits every IPv{clause.version} address"
    return None


def _is_world(clause: Clause, policy_index: PolicyIndex) -> bool:
    remote: Remote | None = clause.rule_set.remote
    if remote is None:
        return clause.prefix.length == 0
    return (clause.prefix, None) in policy_index.members(remote)
