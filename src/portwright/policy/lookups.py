"""How many table lookups a port's groups cost each packet, and which of them fit.

Open vSwitch drops a packet after 4,096 lookups, unless it is recirculated in between. A port asks
its groups page by page, where a page is up to 100 rule sets of one group, direction and action.
If the pages cost too much, allows are left out. Denies never are.
"""

from collections.abc import Iterable
from typing import NamedTuple

from portwright.model import DIRECTIONS, TIERS, Direction, RuleAction

from .clauses import RuleSet
from .groups import GroupAnalysis, page_cost

# What one port's groups may cost in one direction. The rest of the 4,096 is left for the other
# tables, a lightly filtered receiver, and a flood's tunnel peers.
MAX_LOOKUPS = 3000
# Up to here, a port can share the 4,096 with a flood's sender and seven other receivers.
SHARED_LOOKUPS = 400


class Page(NamedTuple):
    """One page that a port asks. Sorted, they are in the order in which they must be asked."""

    tier: int
    allows: bool
    direction: Direction
    group: str
    number: int

    @property
    def action(self) -> RuleAction:
        return "allow" if self.allows else "deny"


class Lookups(NamedTuple):
    """The pages that a port asks, and the rule sets that do not fit."""

    pages: tuple[Page, ...] = ()
    left_out: frozenset[RuleSet] = frozenset()
    heavy: bool = False  # Its packets must be recirculated to get enough lookups.


class TooManyDenies(Exception):
    """A port's deny rules alone cost more lookups than the limit."""


class _Candidate(NamedTuple):
    """A page that a port would like to ask. The lowest `urgency` gets its lookups first."""

    urgency: tuple[bool, bool, int, int]
    page: Page
    cost: int
    rule_sets: tuple[RuleSet, ...]


def needed(groups: Iterable[GroupAnalysis], direction: Direction) -> int:
    """What all pages of these groups would cost."""
    return sum(candidate.cost for group in groups for candidate in _candidates(group, direction))


def over_limit(cost: int, direction: Direction) -> str:
    return (
        f"its groups and their remotes take {cost:,} table lookups for each {direction} packet, "
        f"and the limit is {MAX_LOOKUPS:,}"
    )


def fit(groups: Iterable[GroupAnalysis]) -> Lookups:
    """Denies go first, then the operator's allows, then each group's first page, and so on."""
    groups = list(groups)
    pages: list[Page] = []
    left_out: list[RuleSet] = []
    heavy = False
    for direction in DIRECTIONS:
        spent = 0
        for candidate in sorted(c for group in groups for c in _candidates(group, direction)):
            if spent + candidate.cost <= MAX_LOOKUPS:
                spent += candidate.cost
                pages.append(candidate.page)
            elif candidate.page.allows:
                left_out += candidate.rule_sets
            else:
                cause = over_limit(needed(groups, direction), direction)
                raise TooManyDenies(f"{cause}; even its deny rules alone do not fit")
        heavy |= spent > SHARED_LOOKUPS
    return Lookups(tuple(sorted(pages)), frozenset(left_out), heavy)


def _candidates(analysis: GroupAnalysis, direction: Direction) -> Iterable[_Candidate]:
    group = analysis.group
    tier, is_tenants = TIERS.index(group.tier), group.apply_to is None and not group.provider
    for allows in (False, True):
        pages = analysis.pages[direction, "allow" if allows else "deny"]
        if allows and not pages and group.apply_to is None:
            # Asked in advance, so that the group's first rule does not rewrite all its ports.
            pages = [((), page_cost(()))]
        for number, (rule_sets, cost) in enumerate(pages):
            page = Page(tier, allows, direction, group.id, number)
            yield _Candidate((allows, is_tenants, number, cost), page, cost, rule_sets)
