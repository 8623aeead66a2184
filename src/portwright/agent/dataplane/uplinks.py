"""Decides how each network of this host reaches other hosts. No I/O.

Peers come from the settings, with the ports that the state binds to them, and from the entries that
a source such as Neutron gives. Segments and flood lists go through the provider lane. Peers and
remote ports go through the deferred queue; until a port is in, flooding and learning cover it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from portwright.agent.config import Config
from portwright.agent.switch.uplink_ports import patch_name, tunnel_name
from portwright.model import Change, Key, Network, Port, State, key_of
from portwright.network_types import is_tunnelled, type_driver
from portwright.ovsdb import Interface
from portwright.pipeline.batch import Batch, FeaturePort, Segment, Tunnel, Uplink, ValueOwner

from .deferred_queue import DeferredQueue
from .features import OWNER
from .pending_flows import PendingFlows
from .tunnels import (
    MAX_FLOOD,
    FdbEntry,
    FloodList,
    Peer,
    PendingTunnelFlows,
    RemotePorts,
    TunnelEntry,
    count,
)


@dataclass(slots=True)
class _Reach:
    """Where one network has ports. `roaming` counts those that may be on any host."""

    remote_ports: RemotePorts
    flood_list: FloodList
    local: int = 0
    roaming: int = 0
    segment: Segment | None = None

    def __bool__(self) -> bool:
        return any((self.local, self.roaming, self.segment, self.remote_ports, self.flood_list))


class Uplinks:
    """The ways off this host, and which of them each network takes.

    `entries` are those that the source has given, whether or not they are of use here.
    """

    def __init__(self, config: Config, state: State, entries: Iterable[TunnelEntry]) -> None:
        self.entries: set[TunnelEntry] = set()
        self._config = config
        self._settings = settings = config.uplinks
        self._state = state
        self._queue = DeferredQueue()
        self._patches = {net: patch_name("int-", b) for net, b in settings.bridge_mappings.items()}
        self._tunnels = {name: tunnel_name(name) for name in settings.tunnels}
        self._own_end = settings.tunnel_end(settings.local_ip or "")
        self._ofports: dict[str, int] = {}
        self._feature_ports: dict[str, FeaturePort] = {}
        self._exits_sent: set[ValueOwner] = set()
        self._peers: Counter[tuple[str, int]] = Counter()
        self._peer_backlog = PendingTunnelFlows(awaited=True)
        self._all_peers = {
            name: FloodList(("peers", name), settings.ip_version) for name in self._tunnels
        }
        self._networks: dict[str, _Reach] = {}
        # The networks that ask for each uplink and segmentation id; normally just one.
        self._claims: dict[tuple[int, int | None], set[str]] = {}
        self._dirty: set[str] = set()
        self._draining: set[str] = set()
        self._host_dirty = False
        for vtep in settings.peers.values():
            for name in self._tunnels:
                self._count_entry(Peer(name, vtep), 1)
        for port in state.ports.values():
            self._count_port(port, 1)
        self.change_entries(dict.fromkeys(entries, True))

    @property
    def has_urgent(self) -> bool:
        return self._host_dirty or bool(self._dirty)

    def start_over(self, queue: DeferredQueue) -> None:
        """Forgets what was sent, for a switch that is empty. From now on it uses this queue."""
        self._queue = queue
        self._exits_sent.clear()
        self._claims.clear()
        self._peer_backlog = PendingTunnelFlows(awaited=True)
        self._peer_backlog.want(self._peer_uplinks(self._peers))
        for flood_list in self._all_peers.values():
            flood_list.start_over()
        for reach in self._networks.values():
            reach.segment = None
            reach.remote_ports.start_over()
            reach.flood_list.start_over()
        self._touch_all()

    def before(self, change: Change) -> None:
        """Call it while the state does not have the change yet."""
        for key in dict.fromkeys([*change.remove, *map(key_of, change.put)]):
            if key[0] == "networks" and key[1] in self._networks:
                self._dirty.add(key[1])
            elif isinstance(old := self._state.get(key), Port):
                self._count_port(old, -1)
        for port in {new.id: new for new in change.put if isinstance(new, Port)}.values():
            self._count_port(port, 1)

    def change_entries(self, changes: Mapping[TunnelEntry, bool]) -> None:
        """Adds the entries that are true, and removes the others."""
        for entry, present in changes.items():
            if present != (entry in self.entries):
                self.entries ^= {entry}
                self._count_entry(entry, 1 if present else -1)

    def set_interfaces(self, interfaces: Mapping[str, Interface]) -> None:
        found = map(interfaces.get, [*self._patches.values(), *self._tunnels.values()])
        ofports = {i.name: i.ofport for i in found if i is not None and i.ofport is not None}
        if ofports != self._ofports:
            self._peer_backlog.unwant(self._peer_uplinks(self._peers))
            self._ofports = ofports
            self._peer_backlog.want(self._peer_uplinks(self._peers))
            self._touch_all()

    def set_feature_ports(self, changes: Mapping[str, Interface | None]) -> None:
        """Notes the ports that features have made for their own flows to send to."""
        for name, interface in changes.items():
            old = self._feature_ports.pop(name, None)
            if (
                interface
                and OWNER in interface.external_ids
                and not interface.iface_id
                and interface.ofport is not None
            ):
                self._feature_ports[name] = FeaturePort(name, interface.ofport)
            self._host_dirty |= old != self._feature_ports.get(name)

    def fill(self, batch: Batch) -> None:
        """Adds what the provider lane must change, and queues the rest."""
        if self._host_dirty:
            self._host_dirty = False
            self._fill_host(batch)
        dirty, self._dirty = self._dirty, set()
        freed = {self._fill_network(batch, id_) for id_ in dirty}
        # A source may name a segment's new network before it withdraws the old one. The new one
        # fails then, and must be sent again once the segment is free.
        for id_ in {id_ for place in freed if place for id_ in self._claims.get(place, ())}:
            if (segment := self._networks[id_].segment) and segment not in batch.add:
                batch.remove.append(segment)
                batch.add.append(segment)
        for id_ in list(self._draining):
            reach = self._networks[id_]
            if reach.segment or not len(reach.remote_ports.backlog):
                self._draining.remove(id_)
                if not reach:
                    del self._networks[id_]

    def pending_for(self, keys: Iterable[Key]) -> Iterator[PendingFlows[Any]]:
        """What the queue may hold for these objects."""
        networks: set[str] = set()
        for kind, id_ in keys:
            if kind == "networks":
                networks.add(id_)
            elif kind == "ports" and (port := self._state.ports.get(id_)):
                networks.add(port.network_id)
        if networks:
            yield self._peer_backlog
        for id_ in networks & self._networks.keys():
            yield self._networks[id_].remote_ports.backlog

    def peer_addresses(self) -> list[str]:
        return [vtep for vtep, _ in sorted(self._peers, key=lambda peer: peer[1])]

    def carries(self, network: Network) -> bool:
        """Whether the network has a working way off this host."""
        return self._ofport(network) is not None

    def warnings(self, network: Network) -> list[str]:
        kind = network.network_type
        if kind == "local":
            return []
        if not self.carries(network):
            return [f"network {network.id} does not leave this host: {self._obstacle(network)}"]
        reach = self._networks.get(network.id)
        if kind in self._tunnels and reach and self._flood_list(network, reach).overflows:
            limit = MAX_FLOOD[self._settings.ip_version]
            return [f"network {network.id} floods to only {limit} of its peers"]
        return []

    def _obstacle(self, network: Network) -> str:
        kind = network.network_type
        try:
            type_driver(kind)
        except LookupError as error:
            return str(error)
        if name := self._port_name(network):
            return f"{name} does not work"
        if not is_tunnelled(kind):
            return f"physical network {network.physical_network} is not in bridge_mappings"
        if self._settings.local_ip is None:
            return "there is no local_ip for tunnels"
        return f"{kind} is not in tunnel_types"

    # Counting what the state and the source say.

    def _count_port(self, port: Port, step: int) -> None:
        reach = self._reach(port.broadcast_domain)
        is_local, peers = self._config.is_local(port), self._settings.peers
        if is_local:
            reach.local += step
        # Under Neutron there are no such peers: l2population names every host of a router.
        if port.host_id is None or (port.replicated and peers):
            reach.roaming += step
        elif not is_local and port.host_id in peers and port.fault is None:
            for ip in [fixed.ip_address for fixed in port.fixed_ips] or [""]:
                entry = FdbEntry(port.network_id, peers[port.host_id], port.mac_address, ip)
                self._count_entry(entry, step)

    def _count_entry(self, entry: TunnelEntry, step: int) -> None:
        address = self._settings.tunnel_end(entry.vtep)
        if address is None or address == self._own_end:
            return
        vtep, number = str(address), int(address)
        if count(self._peers, (vtep, number), step):
            backlog = self._peer_backlog
            (backlog.want if step > 0 else backlog.unwant)(self._peer_uplinks([(vtep, number)]))
            self._host_dirty = True
        if isinstance(entry, FdbEntry):
            reach = self._reach(entry.network)
            reach.flood_list.count(number, step)
            if entry.mac:
                reach.remote_ports.count(vtep, entry.mac, entry.ip, step)
        elif entry.network_type in self._all_peers:
            self._all_peers[entry.network_type].count(number, step)
            self._host_dirty = True

    def _reach(self, id_: str) -> _Reach:
        """The network's record, which the caller is about to change."""
        self._dirty.add(id_)
        if id_ not in self._networks:
            flood_list = FloodList(("network", id_), self._settings.ip_version)
            self._networks[id_] = _Reach(RemotePorts(id_), flood_list)
        return self._networks[id_]

    def _touch_all(self) -> None:
        self._host_dirty = True
        self._dirty.update(self._networks)

    # Turning the counts into what the flow manager takes.

    def _fill_host(self, batch: Batch) -> None:
        exits: set[ValueOwner] = {
            Uplink(f"physical network {network}", self._ofports[patch])
            for network, patch in self._patches.items()
            if patch in self._ofports
        }
        exits.update(self._feature_ports.values())
        for name, port in list(self._tunnels.items())[:1]:
            if port in self._ofports:
                exits.add(Tunnel(self._ofports[port], self._all_peers[name].name))
        batch.remove += self._exits_sent - exits
        batch.add += exits - self._exits_sent
        self._exits_sent = exits
        for name, flood_list in self._all_peers.items():
            flood_list.fill(batch, self._ofports.get(self._tunnels[name]))
        # A peer goes at once: its packets must stop, and a guest may have its old port's number.
        self._peer_backlog.take_stale(batch)
        self._queue.update(self._peer_backlog)

    def _fill_network(self, batch: Batch, id_: str) -> tuple[int, int | None] | None:
        """Returns the uplink and segmentation id that the network has given up, if it has."""
        reach = self._networks[id_]
        old, new = reach.segment, self._segment(id_, reach)
        reach.segment = new
        batch.replace(old, new)
        uses_own_list = new is not None and new.flood_list == reach.flood_list.name
        reach.flood_list.fill(batch, new.ofport if new and uses_own_list else None)
        reach.remote_ports.set_active(new is not None and new.flood_list is not None)
        self._queue.update(reach.remote_ports.backlog)
        if new is None:
            self._draining.add(id_)
        before, now = ((s.ofport, s.network.segmentation_id) if s else None for s in (old, new))
        if before == now:
            return None
        if now:
            self._claims.setdefault(now, set()).add(id_)
        if before:
            self._claims[before].remove(id_)
            if not self._claims[before]:
                del self._claims[before]
        return before

    def _segment(self, id_: str, reach: _Reach) -> Segment | None:
        network = self._state.networks.get(id_)
        if network is None or network.fault is not None or not reach.local:
            return None
        if (ofport := self._ofport(network)) is None:
            return None
        tunnelled = network.network_type in self._tunnels
        flood_list = self._flood_list(network, reach).name if tunnelled else None
        return Segment(network, ofport, type_driver(network.network_type).id_field, flood_list)

    def _flood_list(self, network: Network, reach: _Reach) -> FloodList:
        if self._settings.l2_population and not (reach.roaming and self._settings.peers):
            return reach.flood_list
        return self._all_peers[network.network_type]

    def _peer_uplinks(self, peers: Iterable[tuple[str, int]]) -> list[Uplink]:
        ofports = [self._ofports[name] for name in self._tunnels.values() if name in self._ofports]
        version = self._settings.ip_version
        return [Uplink(vtep, port, number, version) for vtep, number in peers for port in ofports]

    def _port_name(self, network: Network) -> str | None:
        patch = self._patches.get(network.physical_network or "")
        return self._tunnels.get(network.network_type, patch)

    def _ofport(self, network: Network) -> int | None:
        try:
            type_driver(network.network_type)
        except LookupError:
            return None
        return self._ofports.get(self._port_name(network) or "")
