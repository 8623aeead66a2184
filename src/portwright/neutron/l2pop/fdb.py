"""l2population's forwarding entries, for the networks of this host. No I/O.

The server sends only differences, and a whole table when asked. A whole table says nothing of what
has gone, so entries are doubted before asking, and those that it does not renew are swept after.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from portwright.agent.dataplane.uplinks import Overlay
from portwright.pipeline import RemotePort

_FLOOD = ("00:00:00:00:00:00", "0.0.0.0")


class _Entry(NamedTuple):
    vtep: str
    mac: str
    ip: str


class Fdb:
    """`echoed` are the doubted networks for which the server has since announced this host."""

    def __init__(self, local_ip: str, stored: Mapping[str, Overlay]) -> None:
        self.echoed: set[str] = set()
        self._local_ip = local_ip
        self._entries = {id_: set(_entries_of(overlay)) for id_, overlay in stored.items()}
        self._doubted: dict[str, set[_Entry]] = {}
        self._changed: set[str] = set()

    def follow(self, networks: Iterable[str]) -> None:
        networks = set(networks)
        for id_ in self._entries.keys() - networks:
            del self._entries[id_]
            self._doubted.pop(id_, None)
            self.echoed.discard(id_)
            self._changed.add(id_)
        for id_ in networks:
            self._entries.setdefault(id_, set())

    def add(self, tables: Mapping[str, Any]) -> None:
        for network, table in self._followed(tables):
            for vtep, pairs in table["ports"].items():
                if vtep == self._local_ip:
                    self.echoed.add(network)
                self._add(network, vtep, pairs)

    def remove(self, tables: Mapping[str, Any]) -> None:
        for network, table in self._followed(tables):
            for vtep, pairs in table["ports"].items():
                self._remove(network, vtep, pairs)

    def update(self, changes: Mapping[str, Any]) -> None:
        for network, hosts in self._followed(changes.get("chg_ip", {})):
            for vtep, change in hosts.items():
                self._remove(network, vtep, change.get("before", ()))
                self._add(network, vtep, change.get("after", ()))

    def doubt(self, network: str) -> None:
        self._doubted[network] = set(self._entries.get(network, ()))
        self.echoed.discard(network)

    def sweep(self, network: str) -> None:
        doubted = self._doubted.pop(network, set())
        if doubted and network in self.echoed:
            self._entries[network] -= doubted
            self._changed.add(network)

    def take_changes(self) -> dict[str, Overlay | None]:
        changed, self._changed = self._changed, set()
        return {id_: _overlay(id_, self._entries.get(id_, set())) for id_ in changed}

    def _followed(self, tables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        return ((id_, table) for id_, table in tables.items() if id_ in self._entries)

    def _add(self, network: str, vtep: str, pairs: Iterable[Any]) -> None:
        new = {_Entry(vtep, str(mac).lower(), str(ip)) for mac, ip in pairs}
        # A port is on one host: the notice of its leaving the last may come late, or never.
        macs = {entry.mac for entry in new} - {_FLOOD[0]}
        entries = self._entries[network]
        entries -= {entry for entry in entries if entry.mac in macs and entry.vtep != vtep}
        if vtep != self._local_ip:
            entries |= new
        self._doubted.get(network, set()).difference_update(new)
        self._changed.add(network)

    def _remove(self, network: str, vtep: str, pairs: Iterable[Any]) -> None:
        self._entries[network] -= {_Entry(vtep, str(mac).lower(), str(ip)) for mac, ip in pairs}
        self._changed.add(network)


def _entries_of(overlay: Overlay) -> Iterator[_Entry]:
    yield from (_Entry(vtep, *_FLOOD) for vtep in overlay.flood)
    yield from (_Entry(port.vtep, port.mac, ip) for port in overlay.ports for ip in port.ips)


def _overlay(network: str, entries: set[_Entry]) -> Overlay | None:
    flood, ips = [], dict[tuple[str, str], list[str]]()
    for vtep, mac, ip in sorted(entries):
        if mac == _FLOOD[0]:
            flood.append(vtep)
        else:
            ips.setdefault((vtep, mac), []).append(ip)
    ports = (RemotePort(network, mac, tuple(own), vtep) for (vtep, mac), own in ips.items())
    return Overlay(tuple(flood), tuple(ports)) if entries else None
