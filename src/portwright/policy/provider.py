"""Chooses the rules that a new port gets before all others.

The choice never allows more than the whole policy: an allow is taken only together with every deny
that outranks and overlaps it. One that does not fit the cap with its denies is left for later.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from portwright.model import TIERS, Rule, SecurityGroup

from .clauses import TCP, UDP, Clause, RuleSet, clause_of, intersection
from .index import PolicyIndex
from .ports import Filtering, PortPolicy
from .prefixes import EVERYWHERE, parse_prefix

# Choosing is on the path of a port's first packet, so its comparisons are bounded.
_MAX_COMPARISONS = 100_000
_ANY_EGRESS = RuleSet("", "egress", "allow", None)


class Service(Struct, frozen=True, forbid_unknown_fields=True):
    """Infrastructure that guests connect to. With no `addresses`, it may be anywhere."""

    protocol: int
    port: int
    addresses: tuple[str, ...] = ()


DEFAULT_SERVICES = (
    Service(TCP, 80, ("169.254.169.254", "fe80::a9fe:a9fe")),
    Service(UDP, 53),
    Service(TCP, 53),
    Service(UDP, 123),
)


class ProviderRule(NamedTuple):
    """A clause with no remote. Of those that match a packet, the lowest `rank` decides."""

    rank: int
    clause: Clause


class ProviderChoice(NamedTuple):
    """A port's provider rules. `capped` says that some did not fit, and come with the rest."""

    rules: tuple[ProviderRule, ...]
    capped: bool


class _Candidates(NamedTuple):
    """The rules of one group that may be provider rules, and the denies that may outrank them."""

    group: SecurityGroup
    marked: list[Rule]
    natural: list[Rule]
    denies: list[Clause]


class ProviderChooser:
    """Chooses up to `cap` flows of provider rules for a port."""

    def __init__(self, services: Iterable[Service] = DEFAULT_SERVICES, cap: int = 256) -> None:
        self.cap = cap
        self._services = [
            Clause(_ANY_EGRESS, prefix.version, s.protocol, s.port, s.port, prefix)
            for s in services
            for prefix in (map(parse_prefix, s.addresses) if s.addresses else EVERYWHERE.values())
        ]
        self._ports = {s.low for s in self._services if s.low is not None}
        self._candidates: dict[str, _Candidates] = {}

    def is_provider_rule(self, group: SecurityGroup, rule: Rule) -> bool:
        if group.provider or rule.provider:
            return True
        clause = clause_of(group.id, rule) if self._may_cover_service(rule) else None
        return clause is not None and any(self._natural_parts(clause))

    def forget(self, group: str) -> None:
        self._candidates.pop(group, None)

    def choose(self, policy: PortPolicy, policy_index: PolicyIndex) -> ProviderChoice:
        groups = [
            (tier, self._candidates_of(policy_index.state.security_groups[id_]))
            for tier, id_ in policy.groups
        ]
        denies = [
            ProviderRule(2 * tier, inlined)
            for tier, candidates in groups
            for clause in candidates.denies
            for inlined in _inline(clause, policy_index)
        ]
        chosen: dict[ProviderRule, None] = {}
        room, effort, capped = self.cap, _MAX_COMPARISONS, False
        for allow in self._allows(policy, groups, policy_index):
            if allow in chosen:
                continue
            if room == 0 or effort <= 0:
                return ProviderChoice(tuple(chosen), True)
            effort -= len(denies) + 100
            needed = dict.fromkeys([allow, *_outranking(allow, denies)])
            cost = sum(rule.clause.size for rule in needed if rule not in chosen)
            if cost <= room:
                room -= cost
                chosen |= needed
            else:
                capped = True
        return ProviderChoice(tuple(chosen), capped)

    def _allows(
        self,
        policy: PortPolicy,
        groups: Sequence[tuple[int, _Candidates]],
        policy_index: PolicyIndex,
    ) -> Iterator[ProviderRule]:
        """Marked rules first, so that a tenant's many rules cannot crowd the operator's out."""
        for tier, found in groups:
            for clause in _clauses(found.group.id, found.marked, policy_index):
                yield ProviderRule(2 * tier + 1, clause)
        for tier, found in groups:
            for clause in _clauses(found.group.id, found.natural, policy_index):
                yield from (ProviderRule(2 * tier + 1, p) for p in self._natural_parts(clause))
        if policy.filtering is Filtering.DENIES_ONLY:
            yield from (ProviderRule(2 * len(TIERS), service) for service in self._services)

    def _natural_parts(self, clause: Clause) -> Iterator[Clause]:
        return filter(None, (intersection(clause, service) for service in self._services))

    def _may_cover_service(self, rule: Rule) -> bool:
        if rule.direction != "egress" or rule.action != "allow":
            return False
        low, high = rule.port_range_min, rule.port_range_max
        if low is None or high is None:
            return True
        return low in self._ports if low == high else any(low <= p <= high for p in self._ports)

    def _candidates_of(self, group: SecurityGroup) -> _Candidates:
        found = self._candidates.get(group.id)
        if found is None or found.group is not group:
            found = self._candidates[group.id] = _Candidates(group, [], [], [])
            for rule in group.rules:
                if rule.action == "deny":
                    found.denies.extend(filter(None, [clause_of(group.id, rule)]))
                elif group.provider or rule.provider:
                    found.marked.append(rule)
                elif rule.direction == "egress" and self._may_cover_service(rule):
                    found.natural.append(rule)
        return found


def _clauses(group: str, rules: Iterable[Rule], policy_index: PolicyIndex) -> Iterator[Clause]:
    for rule in rules:
        if (clause := clause_of(group, rule)) is not None:
            yield from _inline(clause, policy_index)


def _inline(clause: Clause, policy_index: PolicyIndex) -> Iterator[Clause]:
    """The clause once for each member of its remote, so that it needs no other flow."""
    rule_set = clause.rule_set
    plain = RuleSet("", rule_set.direction, rule_set.action, None)
    if rule_set.remote is None:
        yield replace(clause, rule_set=plain)
        return
    # A /0 pair is a member only together with its MAC, which a clause cannot match. So an allow
    # leaves it out, and a deny covers every address.
    members = policy_index.members(rule_set.remote)
    usable = (prefix for prefix, mac in members if mac is None or rule_set.action == "deny")
    for prefix in sorted(usable):
        if prefix.version == clause.version:
            yield replace(clause, rule_set=plain, prefix=prefix)


def _outranking(allow: ProviderRule, denies: Iterable[ProviderRule]) -> list[ProviderRule]:
    return [d for d in denies if d.rank < allow.rank and intersection(d.clause, allow.clause)]
