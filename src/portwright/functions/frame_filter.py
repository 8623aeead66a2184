"""Keeps from a secured port the frames that the firewall's rules cannot speak about."""

from collections.abc import Iterator

from portwright.pipeline import (
    DONE,
    DROP,
    INGRESS,
    IPV4,
    IPV6,
    MULTICAST,
    NEXT,
    TAGGED,
    UNTAGGED,
    BoundPort,
    Flow,
    Function,
    Slot,
    Table,
    fields,
    on_port,
)

from .headers import ARP, HIDDEN_TAGS, PRIORITY_TAGGED
from .settings import FilterSettings


class FrameFilter(Function):
    """Drops frames for another MAC, and ethertypes that are not permitted."""

    name = "frame-filter"
    direction = INGRESS
    slot = Slot.FILTER
    before = ("ingress-firewall",)
    settings_type = FilterSettings
    settings: FilterSettings

    destinations = Table(miss=DROP)
    ethertypes = Table(miss=DROP)

    def flows(self) -> Iterator[Flow]:
        yield self.destinations.flow([MULTICAST], NEXT, priority=50)
        # No port gets these, secured or not. A bridge behind it may strip VLAN 0, and so put the
        # frame into the VLAN of the next tag, which can be another port with rules of its own.
        for hidden in HIDDEN_TAGS:
            yield self.destinations.flow([PRIORITY_TAGGED, hidden], DROP, priority=200)
        permitted = map(fields.ETH_TYPE.eq, self.settings.plain_ethertypes)
        for ethertype in (ARP, IPV4, IPV6, *permitted):
            yield self.ethertypes.flow([UNTAGGED, ethertype], DONE)
        if self.settings.permits_vlans:
            yield self.ethertypes.flow([PRIORITY_TAGGED], DROP, priority=200)
            yield self.ethertypes.flow([TAGGED], DONE)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if not port.policy.secured:
            yield self.destinations.flow([on_port(port)], DONE)
            return
        for mac in port.policy.macs:
            yield self.destinations.flow([on_port(port), fields.ETH_DST.eq(mac)], NEXT)
