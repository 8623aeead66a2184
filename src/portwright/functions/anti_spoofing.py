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
    implicit,
    on_port,
)

from .headers import ARP, HIDDEN_TAGS, PRIORITY_TAGGED, dhcp, icmpv6
from .settings import FilterSettings

_ADVERTISEMENT = icmpv6(implicit.NEIGHBOUR_ADVERTISEMENT)
# OVS reads the target and the options of an advertisement only if its code is 0.
_READABLE_ADVERTISEMENT = [*_ADVERTISEMENT, fields.ICMPV6_CODE.eq(0)]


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
    any_ip = Register()  # The host has no security groups, so IP sources are not checked.

    def flows(self) -> Iterator[Flow]:
        yield from self._unaddressed_flows()
        yield from self._any_ip_flows()
        for match in (*dhcp(implicit.DHCP_SERVER).values(), icmpv6(implicit.ROUTER_ADVERTISEMENT)):
            yield self.addressed.flow(match, DROP)
        yield self.addressed.flow(_ADVERTISEMENT, Goto(self.targets))

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        here, policy, secured = on_port(port), port.policy, port.policy.secured
        if not policy.checks_link_layer:
            yield self.sources.flow([here], DONE)
            return
        macs = set(policy.macs)
        for mac in policy.macs:
            marks = Set(self.own_mac, int(mac == policy.mac)), Set(self.any_ip, int(not secured))
            sender = [here, fields.ETH_SRC.eq(mac)]
            yield self.sources.flow(sender, *marks, Goto(self.unaddressed), priority=50)
            yield self._arp(here, mac, Prefix(4, 0, 32))  # A probe for a duplicate address.
        for mac, prefix in policy.sources:
            if secured and mac in macs:
                match = [here, UNTAGGED, fields.ETH_SRC.eq(mac), *from_prefix(prefix)]
                yield self.sources.flow(match, Goto(self.addressed))
            if prefix.version == 4:
                yield self._arp(here, mac, prefix)
                continue
            target = fields.ND_TARGET.eq(prefix.address, prefix.mask)
            yield self.targets.flow([here, *_READABLE_ADVERTISEMENT, target], DONE)
            if secured and (len(macs) > 1 or mac not in macs):
                inside = [*_READABLE_ADVERTISEMENT, fields.ND_TLL.eq(mac), *from_prefix(prefix)]
                yield self.unaddressed.flow([here, UNTAGGED, *inside], Goto(self.targets))

    def _arp(self, here: Term, mac: int, prefix: Prefix) -> Flow:
        """The frame may be from another MAC of the port than the one that it names inside.

        A VRRP router sends from its NIC's MAC and names the virtual one.
        """
        inside = fields.ARP_SHA.eq(mac), fields.ARP_SPA.eq(prefix.address, prefix.mask)
        return self.unaddressed.flow([here, UNTAGGED, ARP, *inside], DONE)

    def _any_ip_flows(self) -> Iterator[Flow]:
        flow, any_ip = self.unaddressed.flow, [self.any_ip.eq(1), UNTAGGED]
        yield flow([*any_ip, ARP], DROP, priority=60)  # Valid ARP has matched above this.
        yield flow([*any_ip, *_ADVERTISEMENT], Goto(self.targets), priority=60)
        yield from (flow([*any_ip, hidden], DROP, priority=60) for hidden in HIDDEN_TAGS)
        yield flow(any_ip, DONE, priority=50)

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
