"""Chooses the port that a frame is for: by the state if it names the MAC, else by learning."""

from collections.abc import Iterator

from portwright.model import Network
from portwright.pipeline import (
    DESTINATION,
    DONE,
    EGRESS,
    FROM_UPLINK,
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
    RemotePort,
    Set,
    Slot,
    Table,
    Term,
    fields,
    on_port,
    parse_mac,
)

# Past these, frames to a further MAC are flooded.
_MACS_PER_PORT = 1024
_MACS_PER_NETWORK = 16_384
# A learned flow matches frames to this frame's source MAC, and addresses them to its sender.
_BY_SOURCE = ((NETWORK, NETWORK), (fields.ETH_DST, fields.ETH_SRC))
_TO_SENDER = ((DESTINATION, SOURCE),)


class Forwarding(Function):
    """Addresses a frame to the port that has its MAC. One that stays unaddressed is flooded."""

    name = "forwarding"
    direction = EGRESS
    slot = Slot.FORWARDING

    learning = Table(miss=NEXT)
    known = Table(miss=DONE)
    learned = Learned()
    spoken_here = Learned()

    def flows(self) -> Iterator[Flow]:
        yield self.known.flow([MULTICAST], DONE, priority=200)
        # What is learned never outranks the state, so no port can take another's MAC.
        yield self.known.flow([], Call(self.learned), DONE, priority=50)

    def network_flows(self, network: Network) -> Iterator[Flow]:
        arriving = [NETWORK.eq(network.id), FROM_UPLINK.eq(1)]
        yield self.learning.flow(arriving, self._learn(_MACS_PER_NETWORK), NEXT, priority=300)

    def remote_flows(self, remote: RemotePort) -> Iterator[Flow]:
        # Below a local port's flow: during a migration, both hosts have the port.
        addressed = [NETWORK.eq(remote.network), fields.ETH_DST.eq(parse_mac(remote.mac))]
        yield self.known.flow(addressed, Set(DESTINATION, remote.uplink), DONE, priority=90)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        learn = self._learn(_MACS_PER_PORT)
        own, *paired = port.policy.macs
        addressed = [NETWORK.eq(port.network.id), fields.ETH_DST.eq(own)]
        if port.port.replicated:
            # Only its traffic tells which host's copy is active, wherever the port is bound.
            yield self.learning.flow([on_port(port)], learn, NEXT)
            yield self.known.flow(addressed, Call(self.learned), DONE)
            return
        if port.port.host_id is None and port.network.network_type != "local":
            yield from self._roaming_flows(port, addressed)
        else:
            yield self.known.flow(addressed, Set(DESTINATION, port.id), DONE)

        if port.policy.secured:
            # Several ports may list one pair's MAC, as in VRRP; it is where it last spoke.
            for mac in paired:
                yield self.learning.flow([on_port(port), fields.ETH_SRC.eq(mac)], learn, NEXT)
        else:
            yield self.learning.flow([on_port(port), fields.ETH_SRC.eq(own)], NEXT, priority=200)
            yield self.learning.flow([on_port(port)], learn, NEXT)

    def _roaming_flows(self, port: BoundPort, addressed: list[Term]) -> Iterator[Flow]:
        """A port with no host may be migrating here: it has a device, but its guest still runs
        elsewhere. Until it has sent a frame here, local senders go by what the uplinks teach."""
        here, own = Set(DESTINATION, port.id), fields.ETH_SRC.eq(port.policy.mac)
        yield self.known.flow([*addressed, FROM_UPLINK.eq(1)], here, DONE)
        yield self.known.flow(
            [*addressed, FROM_UPLINK.eq(0)], here, Call(self.learned), Call(self.spoken_here), DONE
        )
        # This entry outlasts 18 hours of silence, but goes when the port loses its device.
        settle = Learn(self.spoken_here, _BY_SOURCE, _TO_SENDER, seconds=0xFFFF, limit=1)
        yield self.learning.flow([on_port(port), own], settle, NEXT, priority=260)
        # No other local port can teach this MAC.
        yield self.learning.flow([NETWORK.eq(port.network.id), own], NEXT, priority=250)

    def _learn(self, limit: int) -> Learn:
        return Learn(self.learned, _BY_SOURCE, _TO_SENDER, limit=limit)
