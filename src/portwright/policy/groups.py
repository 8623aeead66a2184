"""The outline of a security group: all about it that does not grow with its rules."""

from collections.abc import Iterator

from msgspec import Struct

from portwright.model import Direction, Rule, SecurityGroup

from .clauses import IPV6_FRAGMENT, Clause, RuleSet, clause_of, limitation

# Open vSwitch gives up on a packet after 4,096 table lookups. A flood spends them on its sender
# and on one chunk of eight receivers, so this is what one port's rules may use in one direction.
MAX_LOOKUPS = 400


class GroupOutline(Struct, frozen=True):
    """`fragmentable` lists the (rule set, IP version, protocol) whose allow rules look at a header
    that only the first fragment of a datagram carries."""

    id: str
    rule_sets: tuple[RuleSet, ...] = ()
    fragmentable: frozenset[tuple[RuleSet, int, int]] = frozenset()

    def lookups(self, direction: Direction) -> int:
        """Table lookups for one packet: deny and allow pass, each rule set, and its members."""
        own = (rule_set for rule_set in self.rule_sets if rule_set.direction == direction)
        return 2 + sum(1 if rule_set.remote is None else 2 for rule_set in own)


def outline_of(group: SecurityGroup) -> tuple[GroupOutline, tuple[str, ...]]:
    """The group's outline, and a warning for each rule that fails closed."""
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
    # Sets with no remote go first: a hit in one spares the look at the address.
    rule_sets = sorted({c.rule_set for c in clauses}, key=lambda s: (s.remote or (), s[:3]))
    fragmentable = frozenset(
        (clause.rule_set, clause.version, protocol)
        for clause in clauses
        for protocol in _later_fragment_protocols(clause)
    )
    warnings = _warnings(group) if any(map(limitation, shapes)) else ()
    return GroupOutline(group.id, tuple(rule_sets), fragmentable), warnings


def rule_name(rule: Rule, index: int) -> str:
    """A rule's id, or its place in its group if it has none."""
    return rule.id if rule.id is not None else f"#{index + 1}"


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
