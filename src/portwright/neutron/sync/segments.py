"""Gives each segment that has ports on this host a network object. No I/O.

Each segment of a network is a broadcast domain of its own. The first takes the network's id, and
the others an id made of the network's and their own.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from portwright.model import Key, Port
from portwright.network_types import is_tunnelled
from portwright.neutron.rpc.objects import Fields

from .port_binding import LocalPort

_SEPARATOR = "/"


class Segments:
    """The local ports of each network, by segment, in the order in which the segments came. So a
    port on a new segment never disturbs the ports that work."""

    def __init__(self) -> None:
        self._ports: dict[str, dict[object, dict[str, Fields]]] = {}
        self._places: dict[str, tuple[str, object]] = {}

    def find(self, id_: str) -> tuple[str, Fields | None]:
        """The Neutron network behind a network object's id, and its segment if that is in use."""
        network = id_.partition(_SEPARATOR)[0]
        ports = self._ports.get(network, {}).get(self._objects(network).get(id_), {})
        return network, next(iter(ports.values()), None)

    def keys(self, network: str) -> list[Key]:
        """The network objects of a Neutron network."""
        return [("networks", id_) for id_ in {network, *self._objects(network)}]

    def placed(self, local: LocalPort, port: Port) -> Port:
        """The port, wired to its segment's network object."""
        own, network = local.binding.segment, port.network_id
        if own is None or own.get("id") == self._used(network):
            return port
        if is_tunnelled(str(own.get("network_type"))):
            # l2population's entries are kept by network, and so serve only the first segment.
            cause = "Portwright does not implement a tunnel as a network's second segment on a host"
            return replace(port, fault=cause)
        return replace(port, segment=_further(network, own.get("id")))

    def move(self, id_: str, old: LocalPort | None, new: LocalPort | None) -> list[Key]:
        """Takes in a port's new form. Returns the objects that may have changed with it."""
        networks = {local.port.network_id for local in (old, new) if local}
        before = {network: self._used(network) for network in networks}
        keys = [key for network in networks for key in self.keys(network)]
        left = self._places.pop(id_, None)
        if new is not None and (segment := new.binding.segment) is not None:
            network, segment_id = self._places[id_] = new.port.network_id, segment.get("id")
            self._ports.setdefault(network, {}).setdefault(segment_id, {})[id_] = segment
        if left is not None and left != self._places.get(id_):
            self._leave(id_, *left)
        for network in networks:
            keys += self.keys(network)
            if self._used(network) != before[network]:
                by_segment = self._ports.get(network, {}).values()
                keys += (("ports", other) for ports in by_segment for other in ports)
        return keys

    def prefer(self, port_ids: Iterable[str]) -> None:
        """Uses these ports' segments. At a start, they are the ports that work already."""
        for network, segment_id in {self._places[id_] for id_ in port_ids if id_ in self._places}:
            segments = self._ports[network]
            self._ports[network] = {segment_id: segments[segment_id]} | segments

    def _objects(self, network: str) -> dict[str, object]:
        """Each segment's id, by the id of its network object."""
        segments = enumerate(self._ports.get(network, ()))
        return {_further(network, id_) if place else network: id_ for place, id_ in segments}

    def _used(self, network: str) -> object:
        return next(iter(self._ports.get(network, ())), None)

    def _leave(self, id_: str, network: str, segment_id: object) -> None:
        segments = self._ports[network]
        del segments[segment_id][id_]
        if not segments[segment_id]:
            del segments[segment_id]
        if not segments:
            del self._ports[network]


def _further(network: str, segment_id: object) -> str:
    return f"{network}{_SEPARATOR}{segment_id}"
