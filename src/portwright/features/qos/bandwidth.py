"""Neutron's `bandwidth_limit` and `packet_rate_limit` QoS rules, as meters."""

from collections.abc import Iterator

from portwright.model import BandwidthLimitRule, PacketRateLimitRule
from portwright.pipeline import (
    EGRESS,
    INGRESS,
    NEXT,
    BoundPort,
    Flow,
    Function,
    Limit,
    Role,
    Slot,
    Table,
    on_port,
)

_MAX_RATE = 0xFFFFFFFF


class _Bandwidth(Function):
    """The rate limits of one direction."""

    # After the filter, so that traffic which the port refuses cannot use up its allowance.
    slot = Slot.POSTFILTER
    role = Role.CHANGE
    limits = Table(miss=NEXT)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        limits = [
            _limit(rule.max_kbps, rule.max_burst_kbps, packets=False)
            for rule in port.qos_rules(BandwidthLimitRule)
            if rule.direction == self.direction and rule.max_kbps
        ] + [
            _limit(rule.max_kpps * 1000, rule.max_burst_kpps * 1000, packets=True)
            for rule in port.qos_rules(PacketRateLimitRule)
            if rule.direction == self.direction and rule.max_kpps
        ]
        if limits:
            yield self.limits.flow([on_port(port)], *limits, NEXT)


def _limit(rate: int, burst: int, *, packets: bool) -> Limit:
    """Like Neutron, it takes no burst to mean 80% of the rate, which TCP needs to reach it."""
    return Limit(min(rate, _MAX_RATE), min(burst or max(1, rate * 4 // 5), _MAX_RATE), packets)


class EgressBandwidth(_Bandwidth):
    """Drops what a port sends beyond its QoS policy's limits."""

    name = "egress-bandwidth"
    direction = EGRESS


class IngressBandwidth(_Bandwidth):
    """Drops what a port receives beyond its QoS policy's limits."""

    name = "ingress-bandwidth"
    direction = INGRESS


BANDWIDTH = (EgressBandwidth, IngressBandwidth)
