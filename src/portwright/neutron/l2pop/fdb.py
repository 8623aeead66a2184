"""l2population's forwarding entries, for the networks of this host. No I/O.

The server sends only differences, and a whole table when asked. A whole table does not say what has
gone. So a network's entries are marked stale before asking, and those that the table does not renew
are swept afterwards.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from portwright.agent.dataplane.tunnels import FdbEntry

_FLOOD_MAC = "00:00:00:00:00:00"


class Fdb:
    """The entries that the server has announced, and which of them have changed.

    `echoed` are the networks for which the server has announced this host since they were marked
    stale. It does that just after it sends their table.
    """

    def __init__(self, local_ip: str, stored: Iterable[FdbEntry]) -> None:
        self.echoed: set[str] = set()
        self._local_ip = local_ip
        # By network, and then by MAC or, for flood entries, by tunnel end.
        self._entries: dict[str, dict[str, set[FdbEntry]]] = {}
        self._stale: dict[str, set[FdbEntry]] = {}
        self._changes: dict[FdbEntry, bool] = {}
        for entry in stored:
            self._entries.setdefault(entry.network, {}).setdefault(_key(entry), set()).add(entry)

    def follow(self, networks: Iterable[str]) -> None:
        """Keeps entries for just these networks from now on."""
        networks = set(networks)
        for id_ in self._entries.keys() - networks:
            self._changes.update(dict.fromkeys(self._all_of(id_), False))
            del self._entries[id_]
            self._stale.pop(id_, None)
            self.echoed.discard(id_)
        for id_ in networks:
            self._entries.setdefault(id_, {})

    def add(self, tables: Mapping[str, Any]) -> None:
        for network, table in self._followed(tables):
            for vtep, pairs in table["ports"].items():
                if vtep == self._local_ip:
                    self.echoed.add(network)
                self._add(_read(network, vtep, pairs))

    def remove(self, tables: Mapping[str, Any]) -> None:
        for network, table in self._followed(tables):
            for vtep, pairs in table["ports"].items():
                self._remove(_read(network, vtep, pairs))

    def update(self, changes: Mapping[str, Any]) -> None:
        for network, hosts in self._followed(changes.get("chg_ip", {})):
            for vtep, change in hosts.items():
                self._remove(_read(network, vtep, change.get("before", ())))
                self._add(_read(network, vtep, change.get("after", ())))

    def mark_stale(self, network: str) -> None:
        self._stale[network] = self._all_of(network)
        self.echoed.discard(network)

    def sweep(self, network: str) -> None:
        """Removes what is still stale, unless the table never came."""
        stale = self._stale.pop(network, set())
        if network in self.echoed:
            self._remove(stale)

    def take_changes(self) -> dict[FdbEntry, bool]:
        """Each entry that has come or gone since the last call, and whether it is there now."""
        changes, self._changes = self._changes, {}
        return changes

    def _all_of(self, network: str) -> set[FdbEntry]:
        return {entry for same in self._entries.get(network, {}).values() for entry in same}

    def _followed(self, tables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        return ((id_, table) for id_, table in tables.items() if id_ in self._entries)

    def _add(self, entries: Iterable[FdbEntry]) -> None:
        for entry in entries:
            table, key = self._entries[entry.network], _key(entry)
            # A port is on one host: the notice of its leaving the last may come late, or never.
            self._remove([other for other in table.get(key, ()) if other.vtep != entry.vtep])
            self._stale.get(entry.network, set()).discard(entry)
            if entry.vtep != self._local_ip and entry not in table.setdefault(key, set()):
                table[key].add(entry)
                self._changes[entry] = True

    def _remove(self, entries: Iterable[FdbEntry]) -> None:
        for entry in entries:
            table, key = self._entries[entry.network], _key(entry)
            if entry in table.get(key, ()):
                table[key].remove(entry)
                if not table[key]:
                    del table[key]
                self._changes[entry] = False


def _key(entry: FdbEntry) -> str:
    return entry.mac or entry.vtep


def _read(network: str, vtep: str, pairs: Iterable[Any]) -> list[FdbEntry]:
    return [
        FdbEntry(network, vtep)
        if mac == _FLOOD_MAC
        else FdbEntry(network, vtep, str(mac).lower(), str(ip))
        for mac, ip in pairs
    ]
