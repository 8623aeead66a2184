"""Enforces the rules, with conntrack on stateful ports.

Conntrack only tells which packet opened a connection; it grants nothing. Every packet is judged by
the current rules, a reply by those of the other direction. So removing a rule ends its connections
at once, and restoring it lets them go on.

A connection's mark records the directions whose rules have admitted it. Only then does a packet
the other way count as a reply: otherwise a forged first packet could turn any other into one.
"""

from collections.abc import Iterator
from typing import ClassVar

from portwright.model import Direction
from portwright.pipeline import (
    DONE,
    DROP,
    EGRESS,
    FAMILIES,
    INGRESS,
    MULTICAST,
    NEXT,
    SCTP,
    TAGGED,
    TCP,
    UNTAGGED,
    BoundPort,
    Call,
    Commit,
    Filtering,
    Flow,
    Function,
    Goto,
    Pop,
    Push,
    Register,
    Set,
    Slot,
    Spread,
    Table,
    Term,
    Track,
    fields,
    implicit,
    on_port,
)

from .headers import (
    ARP,
    FRAGMENT,
    HIDDEN_TAGS,
    INVALID,
    LATER_FRAGMENT,
    NOT_LATER_FRAGMENT,
    OPENING_FLAGS,
    PRIORITY_TAGGED,
    STRAY,
    TRACKED,
    UNTRACKED,
    bare_syns,
    connections_unknown,
    ct_state,
    cut_headers,
    dhcp,
    icmpv6,
)
from .rules import ALLOW, UNDECIDED, EgressRules, IngressRules
from .settings import FilterSettings

_MARKS = {EGRESS: 0x1, INGRESS: 0x2}
_ENDS = {
    4: (fields.IPV4_SRC, fields.IPV4_DST),
    6: (fields.IPV6_SRC, fields.IPV6_DST),
}


class _Firewall(Function):
    """One direction's filter. It decides whose rules judge a packet, and acts on their verdict."""

    slot = Slot.FILTER
    needs = (EgressRules.name, IngressRules.name)
    settings_type = FilterSettings
    settings: FilterSettings
    own: ClassVar[type[EgressRules | IngressRules]]
    other: ClassVar[type[EgressRules | IngressRules]]

    ports = Table(miss=DROP)
    classify = Table(miss=DONE)  # What is not IP has been filtered already.
    state = Table(miss=DROP)
    replies = Table(miss=DROP)
    verdicts = Table(miss=DROP)
    fragments = Table(miss=DONE)

    secured = Register()
    stateful = Register()
    portless = Register()  # An SCTP packet whose ports conntrack does not know.
    alone = Register()  # The packet belongs to no connection, and must not open one.
    # The rules admitted this packet, either as a connection's first or without conntrack.
    admitted = Register(public=True)

    def serves(self, port: BoundPort) -> bool:
        return port.policy.filtering is not Filtering.NONE

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if not self.serves(port):
            yield self.ports.flow([on_port(port)], DONE)
            return
        stateful = port.policy.filtering is Filtering.STATEFUL
        mode = Set(self.secured, int(port.policy.secured)), Set(self.stateful, int(stateful))
        here = on_port(port)
        if stateful or self.direction == EGRESS or not port.policy.lookups.heavy:
            yield self.ports.flow([here], *mode, NEXT)
            return
        # The sender may have used most of the packet's table lookups. A select group recirculates
        # the packet, as conntrack does for a stateful port, and that renews them.
        yield self.ports.flow([here], *mode, Spread(((NEXT,),)))
        # These need no rule, and a recirculation would keep them from an address's other holders.
        for match in ([ARP], icmpv6(implicit.NEIGHBOUR_SOLICITATION)):
            yield self.ports.flow([here, *match], *mode, NEXT, priority=200)

    def flows(self) -> Iterator[Flow]:
        yield from self._classify_flows()
        yield from self._state_flows()
        yield from self._invalid_flows()
        yield from self._portless_flows()
        yield from self._verdict_flows()

    def _classify_flows(self) -> Iterator[Flow]:
        flow, secured = self.classify.flow, self.secured.eq(1)
        # A secured port's tagged frames get here only if the operator permits them.
        yield flow([secured, TAGGED], DONE, priority=400)
        for outer in (PRIORITY_TAGGED, UNTAGGED):
            yield from (flow([outer, hidden], DROP, priority=300) for hidden in HIDDEN_TAGS)
        for match in cut_headers():
            yield flow(match, DROP, priority=350)
        for match in dhcp(implicit.DHCP_ALLOWED[self.direction]).values():
            yield flow(match, DONE, priority=300)
        for type_ in implicit.ICMPV6_ALLOWED[self.direction]:
            yield flow(icmpv6(type_), DONE, priority=300)
        untracked = Call(self.own.judge), Goto(self.verdicts)
        for family in FAMILIES.values():
            if self.direction == INGRESS:
                # Floods skip conntrack, which would make an entry in every receiver's zone.
                # With `filter_multicast` off they need no allow rule. Denies still apply, because
                # anyone can put a multicast MAC on a packet.
                default = Set(self.secured, int(self.settings.filter_multicast))
                yield flow([family, secured, MULTICAST], default, *untracked, priority=200)
            yield flow([family, self.stateful.eq(1)], Track(self.state))
            yield flow([family, self.stateful.eq(0)], *untracked)

    def _state_flows(self) -> Iterator[Flow]:
        flow = self.state.flow
        reply = ct_state(fields.CT_TRK | fields.CT_RPL, fields.CT_INV)
        forward = ct_state(fields.CT_TRK, fields.CT_INV | fields.CT_RPL)
        related = ct_state(fields.CT_REL)
        by_connection = Call(self.own.judge_connection), Goto(self.verdicts)
        answered = Call(self.other.judge_reply), Goto(self.replies)
        yield flow([reply, _marked(self.other.direction)], *answered, priority=300)
        yield flow([forward, related, _marked(self.direction)], *by_connection, priority=200)
        for blank in connections_unknown():
            yield flow([forward, related, _marked(self.direction), *blank], DONE, priority=250)
        for family in FAMILIES.values():
            yield flow([forward, family, LATER_FRAGMENT], *by_connection, priority=200)
        yield flow([TRACKED], Call(self.own.judge), Goto(self.verdicts))

    def _invalid_flows(self) -> Iterator[Flow]:
        """Packets that fit no connection. Those that no flow here matches are dropped."""
        flow, by_rules = self.state.flow, self.settings.invalid_packets == "rules"
        judged = Call(self.own.judge), Goto(self.verdicts)
        alone = Set(self.alone, 1), *judged
        if by_rules:
            yield flow([INVALID], *alone)
        for match in bare_syns():
            yield flow([INVALID, *match], *alone)
        for family in FAMILIES.values() if self.settings.strict_tcp else ():
            new = ct_state(fields.CT_TRK | fields.CT_NEW), family, fields.IP_PROTO.eq(TCP)
            yield flow([*new, TRACKED, OPENING_FLAGS], *judged, priority=501)
            mid_stream = alone if by_rules else (DROP,)
            yield flow([*new, NOT_LATER_FRAGMENT], *mid_stream, priority=500)

    def _portless_flows(self) -> Iterator[Flow]:
        """Before OVS 3.2, the userspace conntrack knows SCTP only by its addresses. A packet then
        passes as a reply if its own ports, reversed, would open a connection."""
        for version, family in FAMILIES.items():
            ends = (
                (fields.ETH_SRC, fields.ETH_DST),
                _ENDS[version],
                (fields.SCTP_SRC, fields.SCTP_DST),
            )
            reverse = [step for a, b in ends for step in (Push(a), Push(b), Pop(a), Pop(b))]
            sctp = [family, fields.IP_PROTO.eq(SCTP), NOT_LATER_FRAGMENT]
            no_ports = fields.CT_NW_PROTO.eq(SCTP), fields.CT_TP_DST.eq(0)
            yield self.state.flow(
                [TRACKED, _marked(self.other.direction), *sctp, *no_ports],
                *reverse,
                Call(self.other.judge),
                *reverse,
                Set(self.portless, 1),
                Goto(self.replies),
                priority=400,
            )
        judged = Call(self.own.judge), Goto(self.verdicts)
        yield self.replies.flow([self.portless.eq(1)], *judged, priority=50)

    def _verdict_flows(self) -> Iterator[Flow]:
        yield self.replies.flow([self.other.verdict.eq(ALLOW)], DONE)
        flow, allowed = self.verdicts.flow, self.own.verdict.eq(ALLOW)
        mark, admit = _MARKS[self.direction], Set(self.admitted, 1)
        opening = ct_state(fields.CT_TRK, fields.CT_REL | fields.CT_RPL), fields.CT_MARK.eq(0, mark)
        yield flow([allowed, self.alone.eq(1)], admit, DONE, priority=250)
        for family in FAMILIES.values():
            yield flow([allowed, family, *opening], admit, Commit(mark), DONE, priority=200)
            # The userspace conntrack holds a datagram's fragments, and then sends them all the way
            # of the last. Without a new lookup, the first would skip the receiver's rules.
            again = Commit(mark), Track(self.fragments)
            yield flow([allowed, family, *opening, FRAGMENT], admit, *again, priority=210)
            portless = self.portless.eq(1), fields.CT_MARK.eq(0, mark)
            yield flow([allowed, family, *portless], admit, Commit(mark), DONE, priority=200)
        yield flow([allowed, UNTRACKED], admit, DONE, priority=150)
        yield flow([allowed], DONE)
        yield flow([self.own.verdict.eq(UNDECIDED), self.secured.eq(0)], admit, DONE)
        yield self.fragments.flow([STRAY], DROP)


def _marked(direction: Direction) -> Term:
    return fields.CT_MARK.eq(_MARKS[direction], _MARKS[direction])


class EgressFirewall(_Firewall):
    """Passes what the sender's rules allow, and its replies."""

    name = "egress-firewall"
    direction = EGRESS
    conntrack_mark = _MARKS[EGRESS]
    own = EgressRules
    other = IngressRules


class IngressFirewall(_Firewall):
    """Passes what the receiver's rules allow, and replies to it."""

    name = "ingress-firewall"
    direction = INGRESS
    conntrack_mark = _MARKS[INGRESS]
    own = IngressRules
    other = EgressRules
