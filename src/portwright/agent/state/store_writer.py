"""Runs the store on a thread of its own, so that the disk never holds up a port."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from portwright.agent.dataplane.tunnels import TunnelEntry
from portwright.agent.errors import AgentError
from portwright.model import Change
from portwright.pipeline.manager.ids import Journal

from .id_journal import IntentLog, Progress
from .store import Contents, Store

log = logging.getLogger(__name__)

_SAVE_INTERVAL = 1.0


class StoreKeeper:
    """`allotments` and `established` are current here and in the intent log at once, and in the
    store a moment later."""

    def __init__(self, store: Store, contents: Contents) -> None:
        self.allotments = contents.allotments
        self.established = contents.established
        self._store = store
        self._thread = ThreadPoolExecutor(1, "store")
        self._intents = IntentLog(store.path.parent)
        self._unsaved = Progress()
        self._saving = asyncio.Lock()
        self._failing = False
        self._due = asyncio.Event()
        self._recover()

    async def save(self, change: Change, bindings: Mapping[str, bytes | None]) -> None:
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._thread, self._store.save, change, bindings)

    async def save_tunnels(self, changes: Mapping[TunnelEntry, bool]) -> None:
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._thread, self._store.save_tunnels, changes)

    def note(self, journal: Journal, established: Mapping[str, bool]) -> None:
        """What is noted outlives the process."""
        news = {port: now for port, now in established.items() if now != (port in self.established)}
        if progress := Progress(journal, news):
            self._intents.append(progress)
            self._take(progress)

    async def keep(self) -> None:
        """Moves what is noted to the store, until it is cancelled."""
        while await self._due.wait():
            await asyncio.sleep(_SAVE_INTERVAL)
            await self.flush()

    async def flush(self) -> None:
        await asyncio.shield(self._save_progress())

    async def close(self) -> None:
        await self.flush()
        self._thread.shutdown()
        self._intents.close()
        self._store.close()

    def _take(self, progress: Progress) -> None:
        for key, number in progress.numbers.items():
            if number is None:
                self.allotments.pop(key, None)
            else:
                self.allotments[key] = number
        for port, now in progress.established.items():
            (self.established.add if now else self.established.discard)(port)
        self._unsaved.update(progress)
        self._due.set()

    def _recover(self) -> None:
        for progress in self._intents.read():
            self._take(progress)
        # After a full disk the log may have gaps, and then still no two names may share a number.
        owners = {(key[0], number): key for key, number in self.allotments.items()}
        for key, number in self._unsaved.numbers.items():
            if number is not None:
                owners[key[0], number] = key
        losers = (key for key, number in self.allotments.items() if owners[key[0], number] != key)
        self._take(Progress(dict.fromkeys(losers)))

    async def _save_progress(self) -> None:
        async with self._saving:
            self._due.clear()
            saving, self._unsaved = self._unsaved, Progress()
            if not saving:
                return
            try:
                await asyncio.get_running_loop().run_in_executor(
                    self._thread, self._store.save_progress, saving.numbers, saving.established
                )
            except AgentError as error:
                if not self._failing:
                    log.error("%s. Ports still work, and this is tried again", error)
                self._failing = True
                saving.update(self._unsaved)
                self._unsaved = saving
                self._due.set()
            else:
                if self._failing:
                    log.info("the store can be written again")
                self._failing = False
                self._intents.reset(self._unsaved)
