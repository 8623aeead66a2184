"""Answers ARP for ports on other hosts, so that the question need not go to every tunnel."""

from collections.abc import Iterator

from portwright.pipeline import (
    EGRESS,
    FROM_UPLINK,
    NETWORK,
    NEXT,
    Flow,
    Function,
    Move,
    Reflect,
    RemotePort,
    Set,
    Slot,
    Table,
    fields,
    parse_mac,
    parse_prefix,
)

from .headers import ARP

_REQUEST, _REPLY = 1, 2
_BROADCAST = parse_mac("ff:ff:ff:ff:ff:ff")


class ArpResponder(Function):
    """Turns a local port's broadcast ARP request for a known remote address into its reply."""

    name = "arp-responder"
    direction = EGRESS
    slot = Slot.FORWARDING
    before = ("forwarding",)
    requests = Table(miss=NEXT)

    def remote_flows(self, remote: RemotePort) -> Iterator[Flow]:
        mac = parse_mac(remote.mac)
        for prefix in map(parse_prefix, remote.ips):
            if prefix.version != 4:
                continue
            asked = [
                NETWORK.eq(remote.network),
                FROM_UPLINK.eq(0),
                # A unicast request goes to its target, which may learn the sender's new MAC by it.
                fields.ETH_DST.eq(_BROADCAST),
                ARP,
                fields.ARP_OP.eq(_REQUEST),
                fields.ARP_TPA.eq(prefix.address),
            ]
            # An announcement that the address has moved here is for everyone to hear.
            yield self.requests.flow(
                [*asked, fields.ARP_SPA.eq(prefix.address)], NEXT, priority=200
            )
            yield self.requests.flow(
                asked,
                Move(fields.ETH_SRC, fields.ETH_DST),
                Set(fields.ETH_SRC, mac),
                Set(fields.ARP_OP, _REPLY),
                Move(fields.ARP_SHA, fields.ARP_THA),
                Move(fields.ARP_SPA, fields.ARP_TPA),
                Set(fields.ARP_SHA, mac),
                Set(fields.ARP_SPA, prefix.address),
                Reflect(),
            )
