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
    fields,
    on_port,
    parse_mac,
)

# Past these, frames to a further MAC are flooded.
_MACS_PER_PORT = 1024
_MACS_PER_NETWORK = 16_384
# A highly available router has these ports on several hosts, and only its traffic tells which one
# is active. Nothing tells its gateway port from a plain router's.
_REPLICATED_OWNERS = ("network:ha_router_replicated_interface", "network:router_gateway")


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

    def network_flows(self, network: Network) -> Iterator[Flow]:
        arriving = [NETWORK.eq(network.id), FROM_UPLINK.eq(1)]
        yield self.learning.flow(arriving, self._learn(_MACS_PER_NETWORK), NEXT, priority=300)

    def remote_flows(self, remote: RemotePort) -> Iterator[Flow]:
        # Below a local port's flow: during a migration, both hosts have the port.
        addressed = [NETWORK.eq(remote.network), fields.ETH_DST.eq(parse_mac(remote.mac))]
        yield self.known.flow(addressed, Set(DESTINATION, remote.uplink), DONE, priority=90)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        learn = self._learn(_MACS_PER_PORT)
        if port.port.device_owner in _REPLICATED_OWNERS:
            yield self.learning.flow([on_port(port)], learn, NEXT)
            return
        own, *paired = port.policy.macs
        addressed = [NETWORK.eq(port.network.id), fields.ETH_DST.eq(own)]
        yield self.known.flow(addressed, Set(DESTINATION, port.id), DONE)

        if port.policy.secured:
            # Several ports may list one pair's MAC, as in VRRP; it is where it last spoke.
            for mac in paired:
                yield self.learning.flow([on_port(port), fields.ETH_SRC.eq(mac)], learn, NEXT)
        else:
            yield self.learning.flow([on_port(port), fields.ETH_SRC.eq(own)], NEXT, priority=200)
            yield self.learning.flow([on_port(port)], learn, NEXT)

    def _learn(self, limit: int) -> Learn:
        return Learn(
            self.learned,
            match=((NETWORK, NETWORK), (fields.ETH_DST, fields.ETH_SRC)),
            load=((DESTINATION, SOURCE),),
            limit=limit,
        )
