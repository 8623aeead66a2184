"""The flows that bring a port's requests to the agent, and the hook that answers them."""

from collections.abc import Iterator
from contextlib import suppress

from portwright.pipeline import (
    CONSUME,
    DONE,
    EGRESS,
    IPV6,
    UNTAGGED,
    Answer,
    BoundPort,
    Flow,
    Function,
    Move,
    PacketEvent,
    Record,
    Reflect,
    Role,
    SendToAgent,
    Set,
    Table,
    Term,
    fields,
    on_port,
    parse_mac,
    parse_prefix,
    to_prefix,
)

from . import v4, v6
from .advertisements import SOLICITATION, advertisements
from .frames import ICMPV6, UDP, Malformed
from .service import DhcpSettings, Service

_ARP, _ARP_REQUEST, _ARP_REPLY = 0x0806, 1, 2


def _to_agent(topic: str) -> SendToAgent:
    # Far more than a client sends, and little enough that a flood delays no other port.
    return SendToAgent(topic, rate=5, burst=30)


def _udp(source: int, target: int) -> list[Term]:
    return [fields.IP_PROTO.eq(UDP), fields.UDP_SRC.eq(source), fields.UDP_DST.eq(target)]


class DhcpResponder(Function):
    """Takes the requests that a served port sends from its own MAC to any server, or to ours.

    All others go on to the network, as do solicitations, which a real router must hear too.
    """

    name = "dhcp"
    direction = EGRESS
    role = Role.TAKE
    settings_type = DhcpSettings
    settings: DhcpSettings

    requests = Table(miss=DONE)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if (service := port.data_of(Service)) is None:
            return
        flow, own = (
            self.requests.flow,
            [on_port(port), UNTAGGED, fields.ETH_SRC.eq(port.policy.mac)],
        )
        if service.leases4:
            request = [*own, *_udp(v4.CLIENT_PORT, v4.SERVER_PORT)]
            subnets = dict.fromkeys(lease.subnet for lease in service.leases4)
            for server in dict.fromkeys(["255.255.255.255", *map(v4.server_address, subnets)]):
                yield flow([*request, *to_prefix(parse_prefix(server))], _to_agent("v4"), CONSUME)
            for subnet in subnets:
                # In a /31 or a /32, every address may be a host's.
                if subnet.gateway_ip is None and parse_prefix(subnet.cidr).length < 31:
                    yield self._arp_reply(own, v4.server_address(subnet))
        if service.subnets6:
            request = [*own, *_udp(v6.CLIENT_PORT, v6.SERVER_PORT)]
            # Another server may have addresses for a port that gets only options from this one.
            ending = CONSUME if service.leases6 else DONE
            yield flow(
                [*request, *to_prefix(parse_prefix(v6.ALL_SERVERS))], _to_agent("v6"), ending
            )
        if service.advertised:
            solicitation = IPV6, fields.IP_PROTO.eq(ICMPV6), fields.ICMPV6_TYPE.eq(SOLICITATION)
            yield flow([*own, *solicitation], _to_agent("solicitation"), DONE)

    def _arp_reply(self, own: list[Term], server: str) -> Flow:
        """Nobody else answers for the server's address, and a renewal is sent only after ARP."""
        address, mac = parse_prefix(server).address, parse_mac(self.settings.server_mac)
        arp = fields.ETH_TYPE.eq(_ARP), fields.ARP_OP.eq(_ARP_REQUEST), fields.ARP_TPA.eq(address)
        return self.requests.flow(
            [*own, *arp],
            Move(fields.ETH_SRC, fields.ETH_DST),
            Set(fields.ETH_SRC, mac),
            Set(fields.ARP_OP, _ARP_REPLY),
            Move(fields.ARP_SHA, fields.ARP_THA),
            Move(fields.ARP_SPA, fields.ARP_TPA),
            Set(fields.ARP_SHA, mac),
            Set(fields.ARP_SPA, address),
            Reflect(),
        )

    def on_packet(self, event: PacketEvent) -> Iterator[Answer | Record]:
        # The port may have changed since it sent the packet.
        port, service = event.port, event.port.data_of(Service) or Service()
        if event.topic == "solicitation":
            yield from map(Answer, advertisements(port, service, self.settings))
        elif service.leases4 if event.topic == "v4" else service.subnets6:
            respond = v4.respond if event.topic == "v4" else v6.respond
            with suppress(Malformed):
                if reply := respond(event.frame, port, service, self.settings):
                    yield reply
