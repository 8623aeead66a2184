"""Flows that count each port's dropped packets by reason: four for each direction."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from portwright.functions import AntiSpoofing, EgressFirewall, FrameFilter, IngressFirewall
from portwright.pipeline import (
    EGRESS,
    INGRESS,
    BoundPort,
    Call,
    Drops,
    Flow,
    Function,
    Lookup,
    Register,
    Role,
    Set,
    Table,
    on_port,
)
from portwright.pipeline.registers import DROPPED_IN


class DropCounter(Function):
    """Turns the table that dropped a packet into a reason, and counts that for the port."""

    role = Role.WATCH
    # The tables behind each reason. The one that has none stands for all other tables.
    reasons: ClassVar[Mapping[str, Sequence[Table]]]

    dropped = Drops()
    counts = Lookup()
    reason = Register(2)

    def flows(self) -> Iterator[Flow]:
        for number, tables in enumerate(self.reasons.values()):
            count = Set(self.reason, number), Call(self.counts)
            for table in tables:
                yield self.dropped.flow([DROPPED_IN.eq(table)], *count)
            if not tables:
                yield self.dropped.flow([], *count, priority=1)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        for number in range(len(self.reasons)):
            yield self.counts.flow([on_port(port), self.reason.eq(number)])


def _reasons(firewall: type[EgressFirewall | IngressFirewall]) -> dict[str, Sequence[Table]]:
    return {
        "rules": (firewall.verdicts, firewall.replies),
        "invalid": (firewall.ports, firewall.classify, firewall.state),
        "extension": (),
    }


class EgressDrops(DropCounter):
    """Counts what is dropped of all that each port sends."""

    name, direction = "egress-drops", EGRESS
    reasons = {AntiSpoofing.name: AntiSpoofing.declared(Table)} | _reasons(EgressFirewall)


class IngressDrops(DropCounter):
    """Counts what is dropped of all that is sent to each port."""

    name, direction = "ingress-drops", INGRESS
    reasons = {FrameFilter.name: FrameFilter.declared(Table)} | _reasons(IngressFirewall)


DROP_COUNTERS = (EgressDrops, IngressDrops)
