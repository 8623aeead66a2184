"""Chooses the one segment by which this host reaches each network. No I/O."""

from collections.abc import Iterable

from portwright.model import Key
from portwright.neutron.rpc.objects import Fields

from .port_binding import LocalPort


class Segments:
    """The local ports of each network, by segment. The segment that came first is the one used,
    so a port on another segment never disturbs the ports that work."""

    def __init__(self) -> None:
        self._ports: dict[str, dict[object, dict[str, Fields]]] = {}
        self._places: dict[str, tuple[str, object]] = {}

    def of(self, network: str) -> Fields | None:
        ports = next(iter(self._ports.get(network, {}).values()), {})
        return next(iter(ports.values()), None)

    def fault(self, local: LocalPort) -> str | None:
        own, used = local.binding.segment, self.of(local.port.network_id)
        clash = own and used and own.get("id") != used.get("id")
        return (
            "Portwright does not implement two segments of a network on one host" if clash else None
        )

    def move(self, id_: str, old: LocalPort | None, new: LocalPort | None) -> list[Key]:
        """Takes in a port's new form. Returns the objects that may have changed with it."""
        networks = {local.port.network_id for local in (old, new) if local}
        before = {network: self._used(network) for network in networks}
        left = self._places.pop(id_, None)
        if new is not None and (segment := new.binding.segment) is not None:
            network, segment_id = self._places[id_] = new.port.network_id, segment.get("id")
            self._ports.setdefault(network, {}).setdefault(segment_id, {})[id_] = segment
        if left is not None and left != self._places.get(id_):
            self._leave(id_, *left)
        keys = [("networks", network) for network in networks]
        for network in networks:
            if self._used(network) != before[network]:
                by_segment = self._ports.get(network, {}).values()
                keys += (("ports", other) for ports in by_segment for other in ports)
        return keys

    def prefer(self, port_ids: Iterable[str]) -> None:
        """Uses these ports' segments. At a start, they are the ports that work already."""
        for network, segment_id in {self._places[id_] for id_ in port_ids if id_ in self._places}:
            segments = self._ports[network]
            self._ports[network] = {segment_id: segments[segment_id]} | segments

    def _used(self, network: str) -> object:
        return next(iter(self._ports.get(network, ())), None)

    def _leave(self, id_: str, network: str, segment_id: object) -> None:
        segments = self._ports[network]
        del segments[segment_id][id_]
        if not segments[segment_id]:
            del segments[segment_id]
        if not segments:
            del self._ports[network]
