"""Enforces firewall groups, in two steps on either side of the security groups.

The first step judges the packet. As with security groups, conntrack grants nothing: every packet
is judged by the current rules, a reply by the other direction's policy. The second step records a
new connection, once both filters have passed its first packet. If either filter recorded what the
other then dropped, the answer to a packet that never arrived would count as a reply.

The flows that all ports share come with each port, so an unused feature has none.
"""

from collections.abc import Iterator
from itertools import product
from typing import ClassVar, NamedTuple

from portwright.functions import EgressFirewall, IngressFirewall, headers
from portwright.model import DIRECTIONS, Direction
from portwright.pipeline import (
    DONE,
    DROP,
    EGRESS,
    FAMILIES,
    INGRESS,
    MULTICAST,
    NEXT,
    BoundPort,
    Call,
    Commit,
    Flow,
    Function,
    Goto,
    Label,
    Lookup,
    Register,
    Set,
    Slot,
    Table,
    Term,
    Track,
    View,
    fields,
    implicit,
    on_port,
)

from .pages import Entry

_UNDECIDED, _ALLOW, _DENY = 0, 1, 2
_MARKS = {EGRESS: 0x4, INGRESS: 0x8}
_SECURITY_GROUPS = {EGRESS: EgressFirewall, INGRESS: IngressFirewall}
_OPPOSITE = {EGRESS: INGRESS, INGRESS: EGRESS}
_FIRST_PRIORITY = 1000
_MPLS_ETHERTYPES = 0x8847, 0x8848
# The receivers of a flood share a budget of lookups, which has room for this many pages each.
_SHARED_PAGES = 8


class PolicySummary(NamedTuple):
    """A policy as its ports need it. Without `pages` it drops everything.

    `fragmentable` has the IP versions and protocols of the later fragments that its rules need.
    """

    pages: tuple[str, ...] = ()
    fragmentable: frozenset[tuple[int, int]] = frozenset()


class Policies(NamedTuple):
    """What a port's firewall group allows in each direction."""

    ingress: PolicySummary = PolicySummary()
    egress: PolicySummary = PolicySummary()

    def of(self, direction: Direction) -> PolicySummary:
        return self.ingress if direction == INGRESS else self.egress


class _Grouped(Function):
    """A function that only the ports of firewall groups depend on."""

    slot = Slot.FILTER

    def serves(self, port: BoundPort) -> bool:
        return port.data_of(Policies) is not None


class PolicyLookup(_Grouped):
    """Looks a packet up in a firewall policy of its port. Both directions call it."""

    name = "fwaas-rules"
    direction = EGRESS

    # Each sets `verdict` for the current port: on this packet, or on its connection's first.
    ingress_packet = Lookup(public=True)
    ingress_connection = Lookup(public=True)
    egress_packet = Lookup(public=True)
    egress_connection = Lookup(public=True)
    rules = Lookup()

    verdict = Register(2, public=True)
    page = Label(18)

    @classmethod
    def judge(cls, direction: Direction, view: View) -> Lookup:
        ingress = cls.ingress_packet, cls.ingress_connection
        egress = cls.egress_packet, cls.egress_connection
        return (ingress if direction == INGRESS else egress)[view is View.ORIGINAL]

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if (policies := port.data_of(Policies)) is None:
            return
        for direction, view in product(DIRECTIONS, View):
            summary, flow = policies.of(direction), self.judge(direction, view).flow
            here = [on_port(port), *([headers.TRACKED] if view is View.ORIGINAL else ())]
            ask = Call(self.rules, view)
            calls = (step for page in summary.pages for step in (Set(self.page, page), ask))
            yield flow(here, Set(self.verdict, _UNDECIDED), *calls)
            # Only its first fragment shows a datagram's ports, even after the userspace conntrack.
            # So the others pass wherever the first might. If that is dropped, they are useless.
            for version, protocol in sorted(summary.fragmentable):
                later = FAMILIES[version], fields.IP_PROTO.eq(protocol), headers.LATER_FRAGMENT
                yield flow([*here, *later], Set(self.verdict, _ALLOW), priority=200)

    def item_flows(self, item: Entry) -> Iterator[Flow]:
        # Once there is a verdict, the later pages miss at once and read no more of the packet.
        match = [self.page.eq(item.page), self.verdict.eq(_UNDECIDED), *item.match]
        decide = Set(self.verdict, _ALLOW if item.allows else _DENY)
        # One priority holds one action, and flows that all act alike need no check for overlaps.
        yield self.rules.flow(match, decide, priority=_FIRST_PRIORITY - 2 * item.rank - item.allows)


class _Filter(_Grouped):
    """One direction's first step. It decides which policy judges a packet, and drops it or not."""

    needs = (PolicyLookup.name,)

    ports = Table(miss=DONE)
    classify = Table(miss=DONE)  # Firewall rules know only IP.
    state = Table(miss=DROP)
    verdicts = Table(miss=DROP)

    # If the packet passes, it opens a connection.
    opening = Register(public=True)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if (policies := port.data_of(Policies)) is None:
            return
        yield self.ports.flow([on_port(port)], NEXT)
        if self.direction == INGRESS and len(policies.ingress.pages) > _SHARED_PAGES:
            # A flood needs no conntrack, but passing through it renews the packet's lookups.
            for family in FAMILIES.values():
                flooded = [on_port(port), MULTICAST, family]
                yield self.ports.flow(flooded, Track(self.classify), priority=200)
        yield from self._classify_flows()
        yield from self._state_flows()
        yield self.verdicts.flow([PolicyLookup.verdict.eq(_ALLOW)], DONE)

    def _judged(self, direction: Direction, view: View = View.PACKET) -> tuple[Call, Goto]:
        return Call(PolicyLookup.judge(direction, view)), Goto(self.verdicts)

    def _classify_flows(self) -> Iterator[Flow]:
        flow = self.classify.flow
        # OVS cannot see past a second tag or a label, and the receiving end may remove either.
        for ethertype in (*implicit.VLAN_ETHERTYPES, *_MPLS_ETHERTYPES):
            yield flow([fields.ETH_TYPE.eq(ethertype)], DROP, priority=400)
        for match in ([headers.STRAY], *headers.cut_headers()):
            yield flow(match, DROP, priority=400)
        for match in headers.dhcp(implicit.DHCP_ALLOWED[self.direction]).values():
            yield flow(match, DONE, priority=300)
        for type_ in implicit.ICMPV6_ALLOWED[self.direction]:
            yield flow(headers.icmpv6(type_), DONE, priority=300)
        for family in FAMILIES.values():
            if self.direction == INGRESS:
                yield flow([family, MULTICAST], *self._judged(INGRESS), priority=200)
            yield flow([family], Track(self.state))

    def _state_flows(self) -> Iterator[Flow]:
        flow, own, other = self.state.flow, self.direction, _OPPOSITE[self.direction]
        reply = headers.ct_state(fields.CT_TRK | fields.CT_RPL, fields.CT_INV)
        related = headers.ct_state(fields.CT_TRK | fields.CT_REL, fields.CT_INV | fields.CT_RPL)
        plain = headers.ct_state(fields.CT_TRK, fields.CT_INV | fields.CT_RPL | fields.CT_REL)
        for marked in _opened_by(other):
            yield flow([reply, marked], *self._judged(other, View.ORIGINAL), priority=400)
        for marked in _opened_by(own):
            yield flow([related, marked], *self._judged(own, View.ORIGINAL), priority=300)
            for blank in headers.connections_unknown():
                yield flow([related, marked, *blank], DONE, priority=350)
        unrecorded = fields.CT_MARK.eq(0, _MARKS[own])
        yield flow([plain, unrecorded], Set(self.opening, 1), *self._judged(own), priority=200)
        yield flow([headers.TRACKED], *self._judged(own))
        for match in headers.bare_syns():
            yield flow([headers.INVALID, *match], *self._judged(own))


def _opened_by(direction: Direction) -> list[Term]:
    """The security groups' mark counts too, so a connection outlasts its port joining a group."""
    marks = _MARKS[direction], _SECURITY_GROUPS[direction].conntrack_mark
    return [fields.CT_MARK.eq(mark, mark) for mark in marks]


class EgressFilter(_Filter):
    """Passes what the sender's firewall group allows out, and its replies."""

    name = "egress-fwaas"
    direction = EGRESS
    after = ("anti-spoofing",)
    before = (EgressFirewall.name,)


class IngressFilter(_Filter):
    """Passes what the receiver's firewall group allows in, and replies to it."""

    name = "ingress-fwaas"
    direction = INGRESS
    after = ("frame-filter",)
    before = (IngressFirewall.name,)


class _Commit(_Grouped):
    """One direction's second step."""

    filter: ClassVar[type[_Filter]]
    connections = Table(miss=DONE)
    fragments = Table(miss=DONE)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if not self.serves(port):
            return
        flow, commit = self.connections.flow, Commit(self.conntrack_mark)
        for family in FAMILIES.values():
            match = [self.filter.opening.eq(1), family]
            yield flow(match, commit, DONE)
            # The userspace conntrack would else send all of a datagram's fragments the last's way.
            yield flow([*match, headers.FRAGMENT], commit, Track(self.fragments), priority=200)
        yield self.fragments.flow([headers.STRAY], DROP)


class EgressCommit(_Commit):
    """Records the connections that both filters let a firewall group's port open."""

    name = "egress-fwaas-commit"
    direction = EGRESS
    filter = EgressFilter
    needs = (EgressFilter.opening,)
    after = (EgressFirewall.name,)
    conntrack_mark = _MARKS[EGRESS]


class IngressCommit(_Commit):
    """Records the connections that both filters let others open to a firewall group's port."""

    name = "ingress-fwaas-commit"
    direction = INGRESS
    filter = IngressFilter
    needs = (IngressFilter.opening,)
    after = (IngressFirewall.name,)
    conntrack_mark = _MARKS[INGRESS]
