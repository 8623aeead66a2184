"""Neutron's `dscp_marking` QoS rule."""

from collections.abc import Iterator

from portwright.model import DscpMarkingRule
from portwright.pipeline import (
    EGRESS,
    IPV4,
    IPV6,
    NEXT,
    BoundPort,
    Flow,
    Function,
    Role,
    Set,
    Slot,
    Table,
    fields,
    on_port,
)


class DscpMarking(Function):
    """Marks a port's outgoing IP packets as its QoS policy asks."""

    name = "dscp"
    direction = EGRESS
    slot = Slot.POSTFILTER
    role = Role.CHANGE
    marks = Table(miss=NEXT)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        for rule in port.qos_rules(DscpMarkingRule):
            for family in (IPV4, IPV6):
                mark = Set(fields.IP_DSCP, rule.dscp_mark)
                yield self.marks.flow([on_port(port), family], mark, NEXT)
