"""Chooses the port that a frame is for: by the state if it names the MAC, else by learning."""

from collections.abc import Iterator

from portwright.pipeline import (
    DESTINATION,
    DONE,
    EGRESS,
    MULTICAST,
    NETWORK,
    NEXT,
    SOURCE,
    BoundPort,
    Call,
    Flow,
    Function,
    Learn,
    Learned,
    Set,
    Slot,
    Table,
    fields,
    on_port,
)


class Forwarding(Function):
    """Addresses a frame to the port that has its MAC. One that stays unaddressed is flooded."""

    name = "forwarding"
    direction = EGRESS
    slot = Slot.FORWARDING

    learning = Table(miss=NEXT)
    known = Table(miss=DONE)
    learned = Learned()

    def flows(self) -> Iterator[Flow]:
        yield self.known.flow([MULTICAST], DONE, priority=200)
        # What is learned never outranks the state, so no port can take another's MAC.
        yield self.known.flow([], Call(self.learned), DONE, priority=50)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        own, *paired = port.policy.macs
        addressed = [NETWORK.eq(port.network.id), fields.ETH_DST.eq(own)]
        yield self.known.flow(addressed, Set(DESTINATION, port.id), DONE)

        learn = Learn(
            self.learned,
            match=((NETWORK, NETWORK), (fields.ETH_DST, fields.ETH_SRC)),
            load=((DESTINATION, SOURCE),),
        )
        if port.policy.secured:
            # Several ports may list one pair's MAC, as in VRRP; it is where it last spoke.
            for mac in paired:
                yield self.learning.flow([on_port(port), fields.ETH_SRC.eq(mac)], learn, NEXT)
        else:
            yield self.learning.flow([on_port(port), fields.ETH_SRC.eq(own)], NEXT, priority=200)
            yield self.learning.flow([on_port(port)], learn, NEXT)
