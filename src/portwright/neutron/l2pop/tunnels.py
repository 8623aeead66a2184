"""Keeps the engine's tunnel peers and remote ports level with what the server announces."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from portwright.agent.dataplane.tunnels import FdbEntry, Peer, TunnelEntry
from portwright.agent.errors import AgentError
from portwright.agent.retry import retry
from portwright.agent.sources import StateSink
from portwright.neutron.errors import Refused, Unreachable
from portwright.neutron.rpc.objects import Fields

from .fdb import Fdb

if TYPE_CHECKING:
    from portwright.neutron.rpc.client import Server

log = logging.getLogger(__name__)

_ECHO_TIMEOUT = 10.0
# A network's table comes by another queue than the echo that follows it.
_AFTER_ECHO = 0.5


class Tunnels:
    """This host's side of `tunnel_sync` and l2population.

    `unasked` are the networks whose whole table the next report of a port should ask for.
    `refused` says that the server did not accept this host's last announcement.
    """

    def __init__(self, engine: StateSink, server: "Server") -> None:
        self.unasked: set[str] = set()
        self.refused = False
        self._engine = engine
        self._server = server
        self._uplinks = engine.config.uplinks
        stored = engine.tunnel_entries
        self._fdb = Fdb(
            self._uplinks.local_ip or "", (entry for entry in stored if isinstance(entry, FdbEntry))
        )
        self._peers = {entry for entry in stored if isinstance(entry, Peer)}
        self._peer_changes: dict[Peer, bool] = {}
        # What notices have said since `tunnel_sync` was called. They outrank its answer.
        self._noticed: dict[Peer, bool] = {}
        self._networks: set[str] = set()
        self._heard = asyncio.Event()
        self._writing = asyncio.Lock()

    async def run(self) -> None:
        while True:
            await self._heard.wait()
            self._heard.clear()
            await self._write()

    def follow(self) -> None:
        """Call it when the engine's networks may have changed."""
        networks = self._engine.state.networks.values()
        types = self._uplinks.tunnels if self._uplinks.l2_population else ()
        ids = {network.id for network in networks if network.network_type in types}
        if ids != self._networks or not ids:
            self.unasked = (self.unasked & ids) | (ids - self._networks)
            self._networks = ids
            self._fdb.follow(ids)
            self._heard.set()

    async def synchronise(self) -> None:
        """Announces this host, and has every table asked for again."""
        self.unasked = set(self._networks)
        await self.announce()

    async def announce(self) -> None:
        """Learns the other hosts in return. A server that lacks one of our tunnel types refuses
        that type every time, and neither the ports nor the other types must wait for that."""
        types, local_ip = self._uplinks.tunnels, self._uplinks.local_ip or ""
        self._noticed, self.refused = {}, False
        known: set[Peer] = set()
        for type_ in types:
            ask = partial(self._server.tunnel_peers, local_ip, type_)
            try:
                known.update(Peer(type_, vtep) for vtep in await retry(ask, (Unreachable,)))
            except Refused as error:
                log.error("Neutron refuses this host's address for %s tunnels: %s", type_, error)
                self.refused = True
                known.update(peer for peer in self._peers if peer.network_type == type_)
        self._set_peers({peer: peer in known for peer in known ^ self._peers} | self._noticed)
        await self._write()

    def asking(self, networks: Iterable[str]) -> None:
        for network in networks:
            self.unasked.discard(network)
            self._fdb.mark_stale(network)

    async def asked(self, networks: set[str]) -> None:
        """Waits for the tables, and drops what they no longer have."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_ECHO_TIMEOUT):
                while not self._fdb.echoed.issuperset(networks & self._networks):
                    await asyncio.sleep(0.05)
        await asyncio.sleep(_AFTER_ECHO)
        for network in networks:
            self._fdb.sweep(network)
        await self._write()

    def notice(self, method: str, arguments: Fields) -> None:
        fdb = self._fdb
        tables = {
            "add_fdb_entries": fdb.add,
            "remove_fdb_entries": fdb.remove,
            "update_fdb_entries": fdb.update,
        }
        try:
            if method in tables:
                tables[method](arguments["fdb_entries"])
            elif arguments["tunnel_type"] in self._uplinks.tunnels:
                peer = Peer(arguments["tunnel_type"], str(arguments["tunnel_ip"]))
                self._noticed[peer] = method == "tunnel_update"
                self._set_peers({peer: self._noticed[peer]})
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            log.error("a malformed %s from Neutron is left out: %r", method, error)
        self._heard.set()

    def _set_peers(self, changes: dict[Peer, bool]) -> None:
        self._peer_changes |= changes
        for peer, present in changes.items():
            (self._peers.add if present else self._peers.discard)(peer)

    async def _write(self) -> None:
        async with self._writing:
            changes: dict[TunnelEntry, bool] = {}
            changes.update(self._peer_changes.items())
            changes.update(self._fdb.take_changes().items())
            self._peer_changes = {}
            await retry(lambda: self._engine.change_tunnels(changes), (AgentError,))
