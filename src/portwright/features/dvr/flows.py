"""The flows that let one router interface, with one MAC, stand on many hosts.

That MAC must never be a frame's source on the wire, or other hosts and switches would learn it as
being here. So each host has a MAC of its own, which stands in for it between hosts.
"""

from collections.abc import Iterator
from typing import NamedTuple

from portwright.pipeline import (
    DESTINATION,
    DONE,
    DROP,
    EGRESS,
    FROM_UPLINK,
    INGRESS,
    IPV6,
    MULTICAST,
    NETWORK,
    SOURCE,
    BoundPort,
    Flow,
    Function,
    Goto,
    Prefix,
    Role,
    Set,
    Slot,
    Table,
    Term,
    fields,
    link_local,
    on_port,
    parse_mac,
    parse_prefix,
    to_prefix,
)

_ARP = fields.ETH_TYPE.eq(0x0806)
_ARP_REQUEST = _ARP, fields.ARP_OP.eq(1)
_SOLICITATION = IPV6, fields.IP_PROTO.eq(58), fields.ICMPV6_TYPE.eq(135), fields.ICMPV6_CODE.eq(0)
_GATEWAY_PRIORITY = 40_000


class Attached(NamedTuple):
    """A subnet of an interface, its address there, and whether that is the gateway's."""

    cidr: Prefix
    address: int
    is_gateway: bool


class RouterInterface(NamedTuple):
    """What the flows need to know of a distributed router's port. `host_mac` may not be known."""

    host_mac: int | None
    subnets: tuple[Attached, ...]


class Arrivals(Function):
    """Makes a frame that another host has routed look as if this host's router had."""

    name = "dvr-arrivals"
    direction = EGRESS
    slot = Slot.FORWARDING
    after = ("forwarding",)

    sources = Table(miss=DONE)
    routed = Table(miss=DONE)

    def flows(self) -> Iterator[Flow]:
        # This host's own copy of the router sends the advertisements and announcements.
        yield self.routed.flow([MULTICAST], DROP, priority=60_000)

    def item_flows(self, peer_mac: int) -> Iterator[Flow]:
        yield self.sources.flow([FROM_UPLINK.eq(1), fields.ETH_SRC.eq(peer_mac)], Goto(self.routed))

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if (interface := port.data_of(RouterInterface)) is None:
            return
        network, mac = NETWORK.eq(port.network.id), parse_mac(port.port.mac_address)
        # Every host with this interface would route the frame again, and so multiply it.
        yield self.routed.flow([network, fields.ETH_DST.eq(mac)], DROP, priority=60_000)
        for subnet in interface.subnets:
            # The frame does not say which of a subnet's routers it has passed. The gateway is the
            # best guess, and among the others the address breaks the tie.
            rank = _GATEWAY_PRIORITY if subnet.is_gateway else 1 + subnet.address % 0x8000
            into = [network, *to_prefix(subnet.cidr)]
            yield self.routed.flow(into, Set(fields.ETH_SRC, mac), DONE, priority=rank)


class Departures(Function):
    """Gives a router's frames this host's MAC, and keeps what is meant for the router here."""

    name = "dvr"
    direction = EGRESS
    slot = Slot.FORWARDING
    after = ("forwarding", "dvr-arrivals")

    routers = Table(miss=DONE)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if (interface := port.data_of(RouterInterface)) is None:
            return
        mac = parse_mac(port.port.mac_address)
        own = [on_port(port), fields.ETH_SRC.eq(mac)]
        if interface.host_mac is None:
            yield self.routers.flow(own, DROP, priority=200)
            return
        yield self.routers.flow(own, Set(fields.ETH_SRC, interface.host_mac), DONE, priority=200)

        network, deliver = NETWORK.eq(port.network.id), (Set(DESTINATION, port.id), DONE)
        addresses = [parse_prefix(fixed.ip_address) for fixed in port.port.fixed_ips]
        if any(address.version == 6 for address in addresses):
            addresses.append(link_local(mac))
        for address in addresses:
            yield self.routers.flow([network, FROM_UPLINK.eq(0), *_asking_for(address)], *deliver)

        # A machine outside Neutron's hosts may answer to the frame's source, which is the host.
        to_host = [network, FROM_UPLINK.eq(1), fields.ETH_DST.eq(interface.host_mac)]
        answers: list[list[Term]] = [[_ARP, fields.ARP_THA.eq(mac)], *map(to_prefix, addresses)]
        for answer in answers:
            yield self.routers.flow([*to_host, *answer], Set(fields.ETH_DST, mac), *deliver)


class LocalDelivery(Function):
    """Puts the router's own MAC back on a frame that stays on this host."""

    name = "dvr-local"
    direction = INGRESS
    slot = Slot.PREFILTER
    role = Role.CHANGE

    sources = Table(miss=DONE)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        interface = port.data_of(RouterInterface)
        if interface is not None and interface.host_mac is not None:
            rewritten = [SOURCE.eq(port.id), fields.ETH_SRC.eq(interface.host_mac)]
            restore = Set(fields.ETH_SRC, parse_mac(port.port.mac_address))
            yield self.sources.flow(rewritten, restore, DONE)


def _asking_for(address: Prefix) -> list[Term]:
    if address.version == 4:
        return [*_ARP_REQUEST, fields.ARP_TPA.eq(address.address)]
    return [*_SOLICITATION, fields.ND_TARGET.eq(address.address)]
