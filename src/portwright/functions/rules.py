"""Security group rules as a lookup: port -> group -> rule set -> members and rules.

A group's rules stand here once, however many ports use them, and each flow has one owner: a port,
a group, a rule or a member. A port's flow asks its groups tier by tier, first for their denies and
then for their allows, one page of rule sets at a time. The first hit sets `verdict`. Every flow
matches an undecided verdict, so the later lookups miss at once and read no more of the packet.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import product

from portwright.model import RuleAction
from portwright.pipeline import (
    EGRESS,
    FAMILIES,
    INGRESS,
    PORTED,
    BoundPort,
    Call,
    Clause,
    Filtering,
    Flow,
    Function,
    GroupSummary,
    Label,
    Lookup,
    Member,
    Register,
    RuleSet,
    Set,
    Slot,
    Term,
    View,
    fields,
    from_prefix,
    on_port,
    to_ports,
    to_prefix,
)

from .headers import LATER_FRAGMENT, NOT_LATER_FRAGMENT, TRACKED

UNDECIDED, ALLOW, DENY = 0, 1, 2
_VERDICTS: dict[RuleAction, int] = {"deny": DENY, "allow": ALLOW}
_ICMP_FIELDS = {
    4: (fields.ICMPV4_TYPE, fields.ICMPV4_CODE),
    6: (fields.ICMPV6_TYPE, fields.ICMPV6_CODE),
}


class _Rules(Function):
    """One direction's rules, as lookups that the firewalls call."""

    slot = Slot.FILTER

    # Each sets `verdict` for the current port: on a reply's connection, on the connection of a
    # packet that lacks ports of its own, or on the packet itself.
    judge_reply = Lookup(public=True)
    judge_connection = Lookup(public=True)
    judge = Lookup(public=True)
    provider = Lookup()
    groups = Lookup()
    members = Lookup()
    rules = Lookup()

    verdict = Register(2, public=True)
    original = Register()  # Look at the connection's first packet, not at this one.
    reply = Register()  # OVS does not swap a reply's MACs as it does the addresses.
    group = Label(18)
    action = Register(2)
    remote = Label(18)
    is_member = Register()
    rule_set = Label(20)

    def __init__(self, settings: object = None) -> None:
        super().__init__()
        self._undecided = self.verdict.eq(UNDECIDED)
        self._from_member = self.is_member.eq(1)
        self._remote_is = from_prefix if self.direction == INGRESS else to_prefix
        self._decide = {action: Set(self.verdict, value) for action, value in _VERDICTS.items()}

    def serves(self, port: BoundPort) -> bool:
        return port.policy.filtering is not Filtering.NONE

    def flows(self) -> Iterator[Flow]:
        for table, flags in (
            (self.judge_reply, (self.original, self.reply)),
            (self.judge_connection, (self.original,)),
        ):
            raised, lowered = ([Set(flag, value) for flag in flags] for value in (1, 0))
            yield table.flow([], *raised, Call(self.judge), *lowered)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if not self.serves(port):
            return
        here, start = on_port(port), Set(self.verdict, UNDECIDED)
        if port.provider_rules is None:
            yield self.judge.flow([here], start, *self._ask_groups(port))
            return
        # Until its whole policy is in, a port denies what no provider rule allows, even if its
        # port security is off.
        for view, match in self._views():
            yield self.judge.flow([here, *match], self._decide["deny"], Call(self.provider, view))
        for rank, clause in port.provider_rules:
            if clause.rule_set.direction == self.direction:
                decide = self._decide[clause.rule_set.action]
                for match in self._matches(clause):
                    yield self.provider.flow([here, *match], decide, priority=100 - rank)

    def group_flows(self, group: GroupSummary) -> Iterator[Flow]:
        for (action, value), (view, match) in product(_VERDICTS.items(), self._views()):
            for number, page in enumerate(group.pages(self.direction, action)):
                calls = (step for rule_set in page for step in self._ask_set(rule_set, view))
                asked = self.group.eq(_page_label(group.id, number)), self.action.eq(value)
                yield self.groups.flow([*asked, self._undecided, *match], *calls)
        # Only its first fragment shows a datagram's ports, even after the userspace conntrack.
        # So later fragments pass wherever the first might. If that is dropped, they are useless.
        for rule_set, version, protocol in sorted(group.fragmentable, key=repr):
            if rule_set.direction == self.direction:
                match = [FAMILIES[version], fields.IP_PROTO.eq(protocol), LATER_FRAGMENT]
                yield self._rule(rule_set, match)

    def clause_flows(self, clause: Clause) -> Sequence[Flow]:
        if clause.rule_set.direction != self.direction:
            return ()
        return [self._rule(clause.rule_set, match) for match in self._matches(clause)]

    def member_flows(self, member: Member) -> Iterator[Flow]:
        if member.direction != self.direction:
            return
        match = [self.remote.eq(member.remote), self._undecided, *self._remote_is(member.prefix)]
        found = Set(self.is_member, 1)
        if member.mac is None:
            yield self.members.flow(match, found)
            return
        macs = fields.ETH_SRC, fields.ETH_DST
        for reply, field in enumerate(macs if self.direction == INGRESS else reversed(macs)):
            yield self.members.flow([*match, self.reply.eq(reply), field.eq(member.mac)], found)

    def _views(self) -> list[tuple[View, list[Term]]]:
        return [
            (View.PACKET, [self.original.eq(0)]),
            (View.ORIGINAL, [self.original.eq(1), TRACKED]),
        ]

    def _ask_groups(self, port: BoundPort) -> Iterator[object]:
        action = None
        for page in port.policy.lookups.pages:
            if page.direction == self.direction:
                if page.action != action:
                    action = page.action
                    yield Set(self.action, _VERDICTS[action])
                yield Set(self.group, _page_label(page.group, page.number))
                yield Call(self.groups)

    def _ask_set(self, rule_set: RuleSet, view: View) -> Iterator[object]:
        yield Set(self.is_member, int(rule_set.remote is None))
        if rule_set.remote is not None:
            yield from (Set(self.remote, rule_set.remote), Call(self.members, view))
        yield from (Set(self.rule_set, rule_set), Call(self.rules, view))

    def _rule(self, rule_set: RuleSet, match: list[Term]) -> Flow:
        asked = [self.rule_set.eq(rule_set), self._from_member, self._undecided, *match]
        # One priority for each action: flows that all act alike need no check for overlaps.
        action = rule_set.action
        return Flow(self.rules, 100 + _VERDICTS[action], asked, (self._decide[action],))

    def _matches(self, clause: Clause) -> list[list[Term]]:
        match = self._remote_is(clause.prefix)
        protocol, low, high = clause.protocol, clause.low, clause.high
        if protocol is None:
            return [match]
        if low is not None and high is not None and protocol in PORTED:
            return [match + ports for ports in to_ports(protocol, low, high)]
        match.append(fields.IP_PROTO.eq(protocol))
        for field, value in zip(_ICMP_FIELDS[clause.version], (low, high), strict=True):
            if value is not None:
                match.append(field.eq(value))
        if low == 0 and clause.rule_set.action == "deny":
            match.append(NOT_LATER_FRAGMENT)  # OVS reads a later fragment as ICMP type 0.
        return [match]


def _page_label(group: str, number: int) -> Hashable:
    return (group, number) if number else group


class EgressRules(_Rules):
    """Looks a packet up in the egress rules of its port's groups."""

    name = "egress-rules"
    direction = EGRESS


class IngressRules(_Rules):
    """Looks a packet up in the ingress rules of its port's groups."""

    name = "ingress-rules"
    direction = INGRESS
