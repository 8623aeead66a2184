"""Keeps the engine's tunnel peers and remote ports level with what the server announces."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from portwright.agent.engine import Engine
from portwright.agent.errors import AgentError
from portwright.neutron.errors import Refused, Unreachable
from portwright.neutron.rpc.objects import Fields
from portwright.neutron.rpc.retry import persist

from .fdb import Fdb

if TYPE_CHECKING:
    from portwright.neutron.rpc.client import Server

log = logging.getLogger(__name__)

_ECHO_PATIENCE = 10.0
# A network's table comes by another queue than the echo that follows it.
_AFTER_ECHO = 0.5


class Tunnels:
    """`unasked` are the networks whose whole table the next report of a port should ask for.
    `refused` says that the server did not accept this host's last announcement."""

    def __init__(self, engine: Engine, server: "Server") -> None:
        self.unasked: set[str] = set()
        self.refused = False
        self._engine = engine
        self._server = server
        self._uplinks = engine.config.uplinks
        self._fdb = Fdb(self._uplinks.local_ip or "", engine.fabric.overlays)
        self._peers = set(engine.fabric.peers)
        self._announced: set[str] = set()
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
        wanted = self._uplinks.l2_population
        ids = {network.id for network in networks if wanted and network.network_type == "vxlan"}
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
        """Learns the other hosts in return. A server without VXLAN refuses this every time, and
        the ports must not wait for that."""
        if (local_ip := self._uplinks.local_ip) is None:
            return
        self._announced, self.refused = set(), False
        try:
            peers = await persist(lambda: self._server.tunnel_peers(local_ip), (Unreachable,))
        except Refused as error:
            log.error("Neutron refuses this host's tunnel address: %s", error)
            self.refused = True
            return
        self._peers = self._announced.union(peers)
        await self._write()

    def asking(self, networks: Iterable[str]) -> None:
        for network in networks:
            self.unasked.discard(network)
            self._fdb.doubt(network)

    async def asked(self, networks: set[str]) -> None:
        """Waits for the tables, and drops what they no longer have."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_ECHO_PATIENCE):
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
            elif arguments["tunnel_type"] == "vxlan":
                change = set.add if method == "tunnel_update" else set.discard
                for peers in (self._peers, self._announced):
                    change(peers, str(arguments["tunnel_ip"]))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            log.error("a malformed %s from Neutron is left out: %r", method, error)
        self._heard.set()

    async def _write(self) -> None:
        async with self._writing:
            changes = self._fdb.take_changes()
            await persist(lambda: self._engine.set_overlay(self._peers, changes), (AgentError,))
