"""Decides how each network of this host crosses to others: segments, tunnel peers, remote ports.

Peers come from the settings, with the ports that the state binds to them, and from overlays that a
source such as Neutron sets. No I/O happens here.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from portwright.agent.config import Config, tunnel_address
from portwright.agent.switch.uplink_ports import TUNNEL_PORT, patch_name
from portwright.model import Change, Network, Port, State, key_of
from portwright.ovsdb import Interface
from portwright.pipeline.subjects import Batch, Piece, RemotePort, Segment, Uplink

# The key of the overlay whose `flood` names every peer. No network has an empty id.
ALL_PEERS = ""
# OVS cuts a packet's actions off at 64 kB, which is 780 tunnel headers.
MAX_FLOOD = 750


class Overlay(Struct, frozen=True):
    """What is known of one VXLAN network elsewhere: who wants its floods, and its ports."""

    flood: tuple[str, ...] = ()
    ports: tuple[RemotePort, ...] = ()


class Fabric:
    def __init__(self, config: Config, state: State, overlays: dict[str, Overlay]) -> None:
        self._config = config
        self._settings = settings = config.uplinks
        self._state = state
        self._overlays = overlays
        self._patches = {net: patch_name("int-", b) for net, b in settings.bridge_mappings.items()}
        self._ofports: dict[str, int] = {}
        self._sent: dict[str, set[Piece]] = {}
        self._users: Counter[Piece] = Counter()
        self._dirty: set[str] = set()
        self._overflowing: set[str] = set()

    @property
    def peers(self) -> tuple[str, ...]:
        return self._overlays.get(ALL_PEERS, Overlay()).flood

    @property
    def overlays(self) -> dict[str, Overlay]:
        return {id_: overlay for id_, overlay in self._overlays.items() if id_ != ALL_PEERS}

    @property
    def has_urgent(self) -> bool:
        return bool(self._dirty)

    def copy_overlays(self) -> dict[str, Overlay]:
        """For another fabric to start from."""
        return self.overlays | {ALL_PEERS: Overlay(self.peers)}

    def start_over(self) -> None:
        """The switch is empty."""
        self._sent.clear()
        self._users.clear()
        self._dirty = set(self._state.networks)

    def before(self, change: Change) -> None:
        """Call it while the state does not have the change yet."""
        if not self._ofports:
            return
        keys = [*change.remove, *map(key_of, change.put)]
        for value in (*change.put, *map(self._state.get, keys)):
            if isinstance(value, Network | Port):
                self._dirty.add(value.network_id if isinstance(value, Port) else value.id)

    def differing(self, overlays: Mapping[str, Overlay | None]) -> dict[str, Overlay | None]:
        return {id_: new for id_, new in overlays.items() if new != self._overlays.get(id_)}

    def set_overlays(self, overlays: Mapping[str, Overlay | None]) -> None:
        for id_, overlay in overlays.items():
            if overlay is None:
                self._overlays.pop(id_, None)
            else:
                self._overlays[id_] = overlay
            self._dirty.update(self._state.networks if id_ == ALL_PEERS else [id_])

    def set_interfaces(self, interfaces: Mapping[str, Interface]) -> None:
        names = [*self._patches.values(), *([TUNNEL_PORT] if self._settings.local_ip else [])]
        found = (interfaces.get(name) for name in names)
        ofports = {i.name: i.ofport for i in found if i is not None and i.ofport is not None}
        if ofports != self._ofports:
            self._ofports = ofports
            self._dirty.update(self._state.networks, self._sent)

    def fill(self, batch: Batch) -> None:
        """Adds what has changed. An uplink stands once, however many networks use it."""
        dirty, self._dirty = self._dirty, set()
        self._overflowing -= dirty
        shift: Counter[Piece] = Counter()
        for id_ in dirty:
            old, new = self._sent.pop(id_, set()), set(self._pieces(id_))
            shift.update(new - old)
            shift.subtract(old - new)
            if new:
                self._sent[id_] = new
        for piece, count in shift.items():
            was = self._users.pop(piece, 0)
            if was + count:
                self._users[piece] = was + count
            if bool(was) != bool(was + count):
                (batch.remove if was else batch.add).append(piece)
        self._retry_rivals(batch)

    def _retry_rivals(self, batch: Batch) -> None:
        """A source may name a segment's new network before it withdraws the old one. The new one
        fails then, and must be sent again once the segment is free."""
        freed = _places(batch.remove) - _places(batch.add)
        for piece in self._users if freed else ():
            if _places([piece]) & freed:
                batch.remove.append(piece)
                batch.add.append(piece)

    def warnings(self, network: Network) -> list[str]:
        kind, physical = network.network_type, network.physical_network
        if network.id in self._overflowing:
            return [f"network {network.id} floods to only {MAX_FLOOD} of its peers"]
        if kind == "local" or self._ofport(network) is not None:
            return []
        if kind == "vxlan":
            known = self._settings.local_ip is not None
            cause = f"{TUNNEL_PORT} does not work" if known else "there is no local_ip for tunnels"
        elif physical in self._patches:
            cause = f"{self._patches[physical]} does not work"
        else:
            cause = f"physical network {physical} is not in bridge_mappings"
        return [f"network {network.id} does not leave this host: {cause}"]

    def _ofport(self, network: Network) -> int | None:
        if network.network_type == "vxlan":
            return self._ofports.get(TUNNEL_PORT)
        return self._ofports.get(self._patches.get(network.physical_network or "", ""))

    def _pieces(self, id_: str) -> Iterator[Piece]:
        network = self._state.networks.get(id_)
        if network is None or network.fault is not None or network.network_type == "local":
            return
        ofport = self._ofport(network)
        if ofport is None or not any(map(self._config.is_local, self._ports(id_))):
            return
        if network.network_type != "vxlan":
            yield Uplink(f"physical network {network.physical_network}", ofport)
            yield Segment(network, ofport)
            return
        overlay = self._overlays.get(id_, Overlay())
        remotes = [*overlay.ports, *self._ports_of_peers(id_)]
        everyone = {*self.peers, *self._settings.peers.values()}
        named = {*overlay.flood, *(remote.vtep for remote in remotes)}
        addresses = {
            vtep: address
            for vtep in (everyone | named) - {self._settings.local_ip or ""}
            if (address := tunnel_address(vtep)) is not None
        }
        flood = named if self._settings.l2_population else addresses
        yield from (Uplink(vtep, ofport, address) for vtep, address in addresses.items())
        vteps = sorted(addresses[vtep] for vtep in flood if vtep in addresses)
        if len(vteps) > MAX_FLOOD:
            self._overflowing.add(id_)
        yield Segment(network, ofport, tuple(vteps[:MAX_FLOOD]))
        yield from _unambiguous([remote for remote in remotes if remote.vtep in addresses])

    def _ports(self, network: str) -> Iterator[Port]:
        users = self._state.users_of(("networks", network))
        return (self._state.ports[id_] for kind, id_ in users if kind == "ports")

    def _ports_of_peers(self, network: str) -> Iterator[RemotePort]:
        peers = self._settings.peers
        for port in self._ports(network) if peers else ():
            if port.host_id in peers and port.fault is None and not self._config.is_local(port):
                ips = tuple(fixed.ip_address for fixed in port.fixed_ips)
                yield RemotePort(network, port.mac_address, ips, peers[port.host_id])


def _places(pieces: Iterable[Piece]) -> set[tuple[int, int | None]]:
    """The uplink and the number by which each segment among these is known."""
    return {(p.ofport, p.network.segmentation_id) for p in pieces if isinstance(p, Segment)}


def _unambiguous(remotes: list[RemotePort]) -> Iterator[RemotePort]:
    """A MAC on two hosts is left to learning, and an address with two MACs to flooded ARP."""
    hosts = Counter(mac for mac, _ in {(remote.mac, remote.vtep) for remote in remotes})
    macs = Counter(ip for ip, _ in {(ip, remote.mac) for remote in remotes for ip in remote.ips})
    for remote in remotes:
        if hosts[remote.mac] == 1:
            ips = tuple(ip for ip in remote.ips if macs[ip] == 1)
            yield RemotePort(remote.network, remote.mac, ips, remote.vtep)
