"""The flows that steer a port's packets to the next appliance of their chain.

Steering changes only a frame's MACs, after the sender's filters. Forwarding then carries it like
any other, so every port that gets it has run its own filters first.
"""

from collections.abc import Iterator
from hashlib import blake2b

from msgspec.structs import replace

from portwright.functions import headers
from portwright.pipeline import (
    DESTINATION,
    DONE,
    DROP,
    EGRESS,
    FROM_UPLINK,
    INGRESS,
    BoundPort,
    Flow,
    Function,
    Goto,
    Hash,
    Label,
    Note,
    PopMpls,
    Register,
    RemotePort,
    Role,
    Set,
    Slot,
    Table,
    Term,
    fields,
    implicit,
    on_port,
    parse_mac,
)

from .hops import BUCKET_BITS, Appliance, Hop, Hops, share_buckets

_FIRST_PRIORITY = 60_000
_MPLS = fields.ETH_TYPE.eq(0x8847)


class Steering(Function):
    """Classifies what a port sends, and addresses it to an appliance."""

    name = "sfc"
    direction = EGRESS
    slot = Slot.POSTFILTER
    role = Role.TAKE
    after = ("dhcp",)

    classify = Table(miss=DONE)
    balance = Table(miss=DONE)
    leave = Table(miss=DONE)

    # The group to choose from in `balance`, or the receiver's MAC in `leave`.
    target = Label(16)
    bucket = Register(BUCKET_BITS)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if (data := port.data_of(Hops)) is None:
            return
        here = on_port(port)
        for version in sorted({hop.traffic.version for hop in data.hops}):
            for match in _link_upkeep(version):
                yield self.classify.flow([here, *match], DONE, priority=_FIRST_PRIORITY + 1)
        for rank, hop in enumerate(data.hops):
            priority = _FIRST_PRIORITY - 2 * rank
            # A connection's hash covers the protocol, and would part a datagram's IPv6 fragments.
            actions = self._actions(port, replace(hop, by_connection=False))
            for match in hop.traffic.ipv6_fragments():
                yield self.classify.flow([here, *match], *actions, priority=priority)
            actions = self._actions(port, hop)
            for match in hop.traffic.matches():
                yield self.classify.flow([here, *match], *actions, priority=priority - 1)
        working = [hop for hop in data.hops if hop.fault is None]
        for appliances in dict.fromkeys(hop.appliances for hop in working):
            if len(appliances) > 1:
                yield from self._balance_flows(appliances)
        ends = ((hop.arrived_at, hop.receiver_mac) for hop in working if not hop.appliances)
        for arrived_at, receiver_mac in dict.fromkeys(ends):
            if arrived_at is not None:
                yield self._leave_flow(port, arrived_at, receiver_mac)

    def _actions(self, port: BoundPort, hop: Hop) -> list[object]:
        if hop.fault is not None:
            return [Note(f"finds {hop.path} broken: {hop.fault}"), DROP]
        actions: list[object] = []
        if hop.arrived_at is not None:
            # If the appliance kept the sender's MAC, switches would learn that MAC as being here.
            actions.append(Set(fields.ETH_SRC, port.policy.mac))
        if not hop.appliances:
            leaves = Set(self.target, hop.receiver_mac), Goto(self.leave)
            return [Note(f"takes it out of {hop.path}"), *actions, *leaves]
        actions.insert(0, Note(f"steers it along {hop.path}"))
        if len(hop.appliances) == 1:
            return [*actions, *_send_to(hop.appliances[0])]
        choose = Set(self.target, _group_name(hop.appliances)), Hash(self.bucket, hop.by_connection)
        return [*actions, *choose, Goto(self.balance)]

    def _balance_flows(self, appliances: tuple[Appliance, ...]) -> Iterator[Flow]:
        """All ports that send to one group yield the same flows, and so share them."""
        group = self.target.eq(_group_name(appliances))
        for bucket, appliance in enumerate(share_buckets(appliances)):
            yield self.balance.flow([group, self.bucket.eq(bucket)], *_send_to(appliance))

    def _leave_flow(self, port: BoundPort, arrived_at: str, receiver_mac: str | None) -> Flow:
        """A frame that the last appliance passes on unchanged would come back to it for ever."""
        unchanged = fields.ETH_DST.eq(parse_mac(arrived_at))
        match = [on_port(port), unchanged, self.target.eq(receiver_mac)]
        if receiver_mac is None:
            return self.leave.flow(match, Note("finds it still addressed to the appliance"), DROP)
        return self.leave.flow(match, Set(fields.ETH_DST, parse_mac(receiver_mac)), DONE)


class UnknownAppliances(Function):
    """Keeps a steered frame from being flooded when forwarding does not know its appliance."""

    name = "sfc-forwarding"
    direction = EGRESS
    slot = Slot.FORWARDING
    after = ("forwarding", "arp-responder", "dvr", "dvr-arrivals")

    unknown = Table(miss=DONE)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if (data := port.data_of(Hops)) is None:
            return
        unaddressed = on_port(port), FROM_UPLINK.eq(0), DESTINATION.eq(None)
        for mac, appliance in {a.mac: a for hop in data.hops for a in hop.appliances}.items():
            match = [*unaddressed, fields.ETH_DST.eq(parse_mac(mac))]
            if appliance.here:
                yield self.unknown.flow(match, Note(f"finds {appliance.name} down"), DROP)
            elif appliance.vtep is not None:
                peer = RemotePort(port.network.id, mac, (), appliance.vtep).uplink
                yield self.unknown.flow(match, Set(DESTINATION, peer), DONE)


class StockLabels(Function):
    """Unwraps what a stock host steers to a local appliance, ahead of that port's filters."""

    name = "sfc-labels"
    direction = INGRESS
    slot = Slot.PREFILTER
    role = Role.CHANGE

    labels = Table(miss=DONE)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        data = port.data_of(Hops)
        for label in () if data is None else data.labels:
            match = [on_port(port), FROM_UPLINK.eq(1), _MPLS, fields.MPLS_LABEL.eq(label)]
            yield self.labels.flow(match, PopMpls(implicit.ETHERTYPES[4]), DONE)


def _send_to(appliance: Appliance) -> tuple[object, ...]:
    address = Set(fields.ETH_DST, parse_mac(appliance.mac))
    return Note(f"sends it to {appliance.name}"), address, DONE


def _group_name(appliances: tuple[Appliance, ...]) -> str:
    """A name that changes with the members, so that old and new flows never clash."""
    return f"group-{blake2b(repr(appliances).encode(), digest_size=8).hexdigest()}"


def _link_upkeep(version: int) -> Iterator[list[Term]]:
    """DHCP and neighbour discovery. No appliance would pass them on, and a port needs them."""
    yield headers.dhcp(implicit.DHCP_CLIENT)[version]
    if version == 6:
        yield from map(headers.icmpv6, implicit.ICMPV6_ALLOWED[EGRESS])
