"""Checks the source of what a VM sends, before any rule or implicit allow can pass it."""

from collections.abc import Iterator

from portwright.pipeline import (
    DONE,
    DROP,
    EGRESS,
    TAGGED,
    UNTAGGED,
    BoundPort,
    Flow,
    Function,
    Goto,
    Prefix,
    Register,
    Set,
    Slot,
    Table,
    Term,
    fields,
    from_prefix,
    on_port,
)
from portwright.policy import implicit

from .headers import ARP, PRIORITY_TAGGED, dhcp, icmpv6
from .settings import FilterSettings

_ADVERTISEMENT = icmpv6(implicit.NEIGHBOUR_ADVERTISEMENT)


class AntiSpoofing(Function):
    """Drops frames whose source is not the port's, and what only infrastructure may send."""

    name = "anti-spoofing"
    direction = EGRESS
    slot = Slot.FILTER
    before = ("egress-firewall",)
    settings_type = FilterSettings
    settings: FilterSettings

    sources = Table(miss=DROP)
    unaddressed = Table(miss=DROP)  # A valid MAC, but no valid IP address with it.
    addressed = Table(miss=DONE)
    targets = Table(miss=DROP)
    own_mac = Register()  # The port's own MAC, not an address pair's.

    def flows(self) -> Iterator[Flow]:
        yield from self._unaddressed_flows()
        for match in (*dhcp(implicit.DHCP_SERVER).values(), icmpv6(implicit.ROUTER_ADVERTISEMENT)):
            yield self.addressed.flow(match, DROP)
        yield self.addressed.flow(_ADVERTISEMENT, Goto(self.targets))

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        here, policy = on_port(port), port.policy
        if not policy.secured:
            yield self.sources.flow([here], DONE)
            return
        for mac in policy.macs:
            mark = Set(self.own_mac, int(mac == policy.mac))
            sender = [here, fields.ETH_SRC.eq(mac)]
            yield self.sources.flow(sender, mark, Goto(self.unaddressed), priority=50)
            yield self._arp(port, mac, Prefix(4, 0, 32))  # A probe for a duplicate address.
        for mac, prefix in policy.sources:
            match = [here, UNTAGGED, fields.ETH_SRC.eq(mac), *from_prefix(prefix)]
            yield self.sources.flow(match, Goto(self.addressed))
            if prefix.version == 4:
                yield self._arp(port, mac, prefix)
            else:
                target = fields.ND_TARGET.eq(prefix.address, prefix.mask)
                match = [here, *_ADVERTISEMENT, fields.ICMPV6_CODE.eq(0), target]
                yield self.targets.flow(match, DONE)

    def _arp(self, port: BoundPort, mac: int, prefix: Prefix) -> Flow:
        inner = fields.ARP_SHA.eq(mac), fields.ARP_SPA.eq(prefix.address, prefix.mask)
        match = [on_port(port), UNTAGGED, fields.ETH_SRC.eq(mac), ARP, *inner]
        return self.sources.flow(match, DONE)

    def _unaddressed_flows(self) -> Iterator[Flow]:
        own = self.own_mac.eq(1)
        allowed: list[list[Term]] = [
            [own, fields.ETH_TYPE.eq(implicit.RARP)],
            [own, *dhcp(implicit.DHCP_CLIENT)[4], fields.IPV4_SRC.eq(0)],
            *([*icmpv6(t), fields.IPV6_SRC.eq(0)] for t in implicit.ICMPV6_FROM_UNSPECIFIED),
        ]
        allowed += ([fields.ETH_TYPE.eq(ethertype)] for ethertype in self.settings.plain_ethertypes)
        for match in allowed:
            yield self.unaddressed.flow([UNTAGGED, *match], DONE)
        if self.settings.permits_vlans:
            yield self.unaddressed.flow([PRIORITY_TAGGED], DROP, priority=200)
            yield self.unaddressed.flow([TAGGED], DONE)
