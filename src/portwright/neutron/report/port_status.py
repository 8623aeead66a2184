"""Tells the server which ports are up. It is slow at that, so nothing else ever waits for it."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING

from portwright.agent.engine import Engine
from portwright.neutron.errors import Refused, Unreachable
from portwright.neutron.l2pop.tunnels import Tunnels
from portwright.neutron.rpc.retry import persist
from portwright.neutron.sync.desired_state import Local

from .pending import Ledger

if TYPE_CHECKING:
    from portwright.neutron.rpc.client import Server

log = logging.getLogger(__name__)

_PAUSE_AFTER_FAILURE = 2.0


class Reporter:
    def __init__(
        self,
        engine: Engine,
        server: "Server",
        tunnels: Tunnels,
        shown: Mapping[str, Local],
        batch: int,
    ) -> None:
        self._engine = engine
        self._server = server
        self._tunnels = tunnels
        self._shown = shown
        self._batch = batch
        self._ledger = Ledger(engine.config.host, engine.config.report_up)
        self._seen: dict[str, Local] = {}
        # These lose their precedence, or they could starve the others.
        self._failing: set[str] = set()
        self._owed = asyncio.Event()
        engine.records.listeners.append(lambda id_, _: self._observe(id_))

    def follow(self) -> None:
        """Call it when what Neutron says of the local ports may have changed."""
        seen, self._seen = self._seen, dict(self._shown)
        for id_ in seen.keys() | self._seen.keys():
            if seen.get(id_) is not self._seen.get(id_):
                self._observe(id_)

    def repeat(self) -> None:
        self._ledger.repeat()
        self._owed.set()

    async def ask_for_tables(self, plugged: set[str]) -> None:
        """Before an adoption. Only a port's report gets its network's forwarding entries, so one
        port of each that is up already is reported again."""
        chosen = self._one_for_each_network(
            id_ for id_, local in self._shown.items() if id_ in plugged and local.is_active
        )
        if chosen:
            self._tunnels.asking(chosen)
            ids = list(chosen.values())
            await persist(lambda: self._server.report_ports(ids, up=True, refresh=True))
            await self._tunnels.asked(set(chosen))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as sweeps:
            while True:
                await self._owed.wait()
                self._owed.clear()
                while self._ledger.down or self._ledger.up:
                    if networks := await self._take_turn():
                        sweeps.create_task(self._tunnels.asked(networks))

    async def _take_turn(self) -> set[str]:
        """Downs, and then ups. Returns the networks whose tables were asked for."""
        ledger = self._ledger
        if ledger.down:
            await self._report(list(islice(ledger.down, self._batch)), up=False)
        chosen = dict(islice(self._one_for_each_network(self._ready()).items(), self._batch))
        if chosen and (asked := await self._refresh(chosen)):
            return asked
        # Also after a failed refresh, which may fail for ever.
        if others := [id_ for id_ in self._ready() if not self._would_ask(id_)]:
            await self._report(others[: self._batch], up=True)
        return set()

    def _ready(self) -> list[str]:
        ready = [id_ for id_ in self._ledger.up if id_ not in self._ledger.down]
        # After a restart every port is reported, and a new guest must not wait for that.
        return list(filter(self._is_awaited, ready)) or ready

    def _observe(self, id_: str) -> None:
        record = self._engine.records.ports.get(id_)
        self._ledger.observe(id_, record.phase if record else None, self._seen.get(id_))
        self._owed.set()

    def _is_awaited(self, id_: str) -> bool:
        local = self._seen[id_]
        return (local.placement.arriving or not local.is_active) and id_ not in self._failing

    def _would_ask(self, id_: str) -> bool:
        local = self._shown.get(id_)
        if local is None or local.placement.arriving:
            return False
        return local.port.network_id in self._tunnels.unasked

    def _one_for_each_network(self, ids: Iterable[str]) -> dict[str, str]:
        """The server sends no table for a port that is bound elsewhere, but for an HA router's."""

        def drawbacks(id_: str) -> tuple[bool, bool]:
            elsewhere = self._shown[id_].placement.active_host != self._engine.config.host
            return id_ in self._failing, elsewhere

        chosen: dict[str, str] = {}
        for id_ in sorted(filter(self._would_ask, ids), key=drawbacks):
            chosen.setdefault(self._shown[id_].port.network_id, id_)
        return chosen

    async def _refresh(self, chosen: Mapping[str, str]) -> set[str]:
        """Returns the networks whose tables are on their way."""
        self._tunnels.asking(chosen)
        failed = await self._report(list(chosen.values()), up=True, refresh=True)
        again = {network for network, id_ in chosen.items() if id_ in failed}
        self._tunnels.unasked |= again
        return chosen.keys() - again

    async def _report(self, ids: list[str], *, up: bool, refresh: bool = False) -> list[str]:
        owed, word = (self._ledger.up, "up") if up else (self._ledger.down, "down")
        for id_ in ids:
            del owed[id_]
        try:
            failed = await self._server.report_ports(ids, up=up, refresh=refresh)
            cause = "the server failed"
        except (Unreachable, Refused) as error:
            failed, cause = ids, str(error)
        for id_ in ids:
            if id_ not in failed:
                log.info("reported port %s %s", id_, word, extra={"port": id_})
        self._failing = self._failing.difference(ids).union(failed)
        if failed:
            log.warning("could not report %s %s: %s", ", ".join(failed), word, cause)
            self._ledger.failed(failed, up=up)
            await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        return failed
