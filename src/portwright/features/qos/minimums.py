"""Neutron's `minimum_bandwidth` QoS rule, as a queue on the NIC."""

from collections.abc import Iterable, Iterator

from portwright.model import MinimumBandwidthRule, MinimumPacketRateRule, Network, QosRule
from portwright.pipeline import (
    EGRESS,
    NEXT,
    BoundPort,
    Enqueue,
    Flow,
    Function,
    Role,
    Slot,
    Table,
    on_port,
)


class MinimumBandwidth(Function):
    """Gives what a port sends to a flat or VLAN network its guaranteed share of the NIC."""

    name = "minimum-bandwidth"
    direction = EGRESS
    slot = Slot.POSTFILTER
    role = Role.CHANGE
    queues = Table(miss=NEXT)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        wire = port.network.physical_network
        for rule in port.qos_rules(MinimumBandwidthRule):
            if wire and rule.direction == EGRESS and rule.min_kbps:
                yield self.queues.flow([on_port(port)], Enqueue(wire, rule.min_kbps), NEXT)


def unenforced(rules: Iterable[QosRule], network: Network) -> Iterator[str]:
    """The minimums that, as under the stock agent, only Placement's scheduling honours."""
    for rule in rules:
        if isinstance(rule, MinimumPacketRateRule) and rule.min_kpps:
            yield "a minimum packet rate"
        elif isinstance(rule, MinimumBandwidthRule) and rule.min_kbps:
            if rule.direction != EGRESS:
                yield "a minimum ingress bandwidth"
            elif not network.physical_network:
                yield f"a minimum bandwidth on a {network.network_type} network"
