"""The functions behind `watch` and `capture`. They have flows only while one of those runs."""

from collections.abc import Hashable, Iterator
from typing import ClassVar, Literal, NamedTuple

from portwright.functions import EgressFirewall, IngressFirewall
from portwright.pipeline import (
    COPIED,
    EGRESS,
    FROM_UPLINK,
    INGRESS,
    NEXT,
    PORT,
    Drops,
    Flow,
    Role,
    SendToAgent,
    Slot,
    Table,
    Term,
)
from portwright.pipeline.batch import Item
from portwright.pipeline.transient import Transient

Topic = Literal["accept", "drop", "capture"]
# Packets a second for each watchpoint. A burst may be twice as many.
RATES: dict[Topic, int] = {"accept": 25, "drop": 25, "capture": 500}


class Watchpoint(NamedTuple):
    """One flow that copies packets to the agent: those of one port, or with `None` of all."""

    function: str
    topic: Topic
    port: str | None

    @property
    def item(self) -> Item:
        """Meters go by an item's feature, so this name gives each port its own."""
        name = "watch" if self.port is None else f"watch {self.port}"
        return Item(name, frozenset([self.function]), self)


class _Watcher(Transient):
    """A function that sends copies of packets to the running `watch` and `capture` commands."""

    role = Role.WATCH
    packets = Table(miss=NEXT)

    def item_flows(self, item: Hashable) -> Iterator[Flow]:
        assert isinstance(item, Watchpoint)
        send = SendToAgent(item.topic, RATES[item.topic], 2 * RATES[item.topic])
        if item.port is not None:
            # This outranks the flow for all ports, so a watched port always has its own rate.
            yield self._flow(item.topic, [PORT.eq(item.port)], send, 200)
        else:
            of_a_port = [FROM_UPLINK.eq(0)] if self.direction == EGRESS else []
            yield self._flow(item.topic, of_a_port, send, 100)

    def _flow(self, topic: Topic, match: list[Term], send: SendToAgent, priority: int) -> Flow:
        return self.packets.flow(match, send, NEXT, priority=priority)


class _AfterFilter(_Watcher):
    """A packet may be both captured and reported, so each topic has a table."""

    slot = Slot.POSTFILTER
    firewall: ClassVar[type[EgressFirewall | IngressFirewall]]
    accepted = Table(miss=NEXT)
    dropped = Drops()

    def _flow(self, topic: Topic, match: list[Term], send: SendToAgent, priority: int) -> Flow:
        if topic == "accept":
            opening = [*match, COPIED.eq(0), self.firewall.admitted.eq(1)]
            return self.accepted.flow(opening, send, NEXT, priority=priority)
        if topic == "drop":
            return self.dropped.flow(match, send, priority=priority)
        return super()._flow(topic, match, send, priority)


class EgressCapture(_Watcher):
    """While `capture` runs, copies all that a port sends."""

    name, direction, slot = "egress-capture", EGRESS, Slot.PREFILTER


class IngressCapture(_Watcher):
    """While `capture` runs, copies all that is sent to a port."""

    name, direction, slot = "ingress-capture", INGRESS, Slot.PREFILTER


class EgressWatch(_AfterFilter):
    """While `watch` or `capture` runs, copies what a port's filters let out or drop."""

    name, direction, firewall = "egress-watch", EGRESS, EgressFirewall
    needs = (EgressFirewall.admitted,)


class IngressWatch(_AfterFilter):
    """While `watch` or `capture` runs, copies what a port's filters let in or drop."""

    name, direction, firewall = "ingress-watch", INGRESS, IngressFirewall
    needs = (IngressFirewall.admitted,)


BEFORE_FILTER = (EgressCapture, IngressCapture)
AFTER_FILTER = (EgressWatch, IngressWatch)
