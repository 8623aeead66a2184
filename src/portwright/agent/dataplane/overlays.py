"""Tunnel entries grouped by network, as in a store of format 1 and a snapshot's `overlays`."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from portwright.pipeline import RemotePort

from .tunnels import FdbEntry, Peer, TunnelEntry

# The key of the overlay whose `flood` names every peer. No network has an empty id.
_ALL_PEERS = ""
# This form knows the peers of only one tunnel type.
_TYPE = "vxlan"


class Overlay(Struct, frozen=True):
    """One network elsewhere: the hosts that want its floods, and its ports."""

    flood: tuple[str, ...] = ()
    ports: tuple[RemotePort, ...] = ()


def entries_of(network: str, overlay: Overlay) -> Iterator[TunnelEntry]:
    for vtep in overlay.flood:
        yield Peer(_TYPE, vtep) if network == _ALL_PEERS else FdbEntry(network, vtep)
    for port in overlay.ports:
        yield from (FdbEntry(network, port.vtep, port.mac, ip) for ip in port.ips or [""])


def overlays_of(entries: Iterable[TunnelEntry]) -> Mapping[str, Overlay]:
    floods: dict[str, list[str]] = {_ALL_PEERS: []}
    addresses: dict[str, dict[tuple[str, str], list[str]]] = {}
    for entry in entries:
        if isinstance(entry, Peer):
            floods[_ALL_PEERS] += [entry.vtep] if entry.network_type == _TYPE else []
        elif entry.mac:
            ips = addresses.setdefault(entry.network, {}).setdefault((entry.vtep, entry.mac), [])
            ips.extend(filter(None, [entry.ip]))
        else:
            floods.setdefault(entry.network, []).append(entry.vtep)
    return {
        network: Overlay(
            tuple(sorted(floods.get(network, ()))),
            tuple(
                RemotePort(network, mac, tuple(sorted(ips)), vtep)
                for (vtep, mac), ips in sorted(addresses.get(network, {}).items())
            ),
        )
        for network in floods | addresses
    }
