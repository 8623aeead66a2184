"""The facts about a security group that do not grow with its rules."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from msgspec import Struct

from portwright.model import DIRECTIONS, Direction, Rule, RuleAction, SecurityGroup

from .clauses import IPV6_FRAGMENT, Clause, RuleSet, clause_of, limitation

# One flow asks this many rule sets. An OpenFlow message could not hold the actions for 700.
PAGE_SIZE = 100
ACTIONS: tuple[RuleAction, ...] = ("deny", "allow")


class GroupSummary(Struct, frozen=True):
    """A group as the switch needs it besides its rules: the rule sets that packets must ask.

    `fragmentable` lists the (rule set, IP version, protocol) whose allow rules look at a header
    that only the first fragment of a datagram carries.
    """

    id: str
    rule_sets: tuple[RuleSet, ...] = ()
    fragmentable: frozenset[tuple[RuleSet, int, int]] = frozenset()

    def pages(self, direction: Direction, action: RuleAction) -> list[tuple[RuleSet, ...]]:
        """These rule sets, in the portions that one flow asks."""
        own = [s for s in self.rule_sets if s.direction == direction and s.action == action]
        return [tuple(own[start : start + PAGE_SIZE]) for start in range(0, len(own), PAGE_SIZE)]

    def lookups(self, direction: Direction) -> int:
        """How many table lookups the group's rules cost one packet, at most."""
        return sum(page_cost(page) for action in ACTIONS for page in self.pages(direction, action))

    def union(self, other: "GroupSummary") -> "GroupSummary":
        rule_sets = _in_order({*self.rule_sets, *other.rule_sets})
        return GroupSummary(self.id, rule_sets, self.fragmentable | other.fragmentable)


class GroupAnalysis(NamedTuple):
    """A group, and what is worked out once for each version of it.

    `pages` has each page with its cost, and `warnings` a line for each rule that fails closed.
    """

    group: SecurityGroup
    summary: GroupSummary
    pages: dict[tuple[Direction, RuleAction], list[tuple[tuple[RuleSet, ...], int]]]
    warnings: tuple[str, ...]


def page_cost(rule_sets: Sequence[RuleSet]) -> int:
    """One lookup for the page, one for each rule set, and one for each remote's members.

    An empty page counts as two, which also keeps a port's flow within one OpenFlow message.
    """
    return max(2, 1 + sum(1 if rule_set.remote is None else 2 for rule_set in rule_sets))


def analyse(group: SecurityGroup) -> GroupAnalysis:
    shapes = {
        (
            rule.direction,
            rule.action,
            rule.ethertype,
            rule.protocol,
            rule.port_range_min is None,
            rule.remote_group_id,
            rule.remote_address_group_id,
            rule.fault,
        ): rule
        for rule in group.rules
    }.values()
    clauses = [clause for rule in shapes if (clause := clause_of(group.id, rule))]
    fragmentable = frozenset(
        (clause.rule_set, clause.version, protocol)
        for clause in clauses
        for protocol in _later_fragment_protocols(clause)
    )
    warnings = _warnings(group) if any(map(limitation, shapes)) else ()
    summary = GroupSummary(group.id, _in_order({c.rule_set for c in clauses}), fragmentable)
    pages = {
        kind: [(page, page_cost(page)) for page in summary.pages(*kind)]
        for kind in product(DIRECTIONS, ACTIONS)
    }
    return GroupAnalysis(group, summary, pages, warnings)


def rule_name(rule: Rule, index: int) -> str:
    """A rule's id, or its place in its group if it has none."""
    return rule.id if rule.id is not None else f"#{index + 1}"


def _in_order(rule_sets: set[RuleSet]) -> tuple[RuleSet, ...]:
    # Sets with no remote go first. After a hit in one, the datapath's cached flow need not match
    # the remote address, so it serves more packets.
    return tuple(sorted(rule_sets, key=lambda s: (s.remote or (), s[:3])))


def _later_fragment_protocols(clause: Clause) -> Iterator[int]:
    """The protocols under which the switch sees later fragments that this allow would miss."""
    if clause.rule_set.action == "allow" and clause.protocol is not None:
        if clause.low is not None:
            yield clause.protocol
        if clause.version == 6:
            yield IPV6_FRAGMENT  # Only conntrack knows their real protocol.


def _warnings(group: SecurityGroup) -> tuple[str, ...]:
    effect = {"allow": "it grants nothing", "deny": "it denies more than it says"}
    return tuple(
        f"rule {rule_name(rule, index)} of group {group.id}: {cause}, so {effect[rule.action]}"
        for index, rule in enumerate(group.rules)
        if (cause := limitation(rule)) is not None
    )
