"""Runs the store on a thread of its own, so that the disk never holds up a port."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from portwright.model import Change
from portwright.pipeline.allotments import Journal

from .errors import AgentError
from .fabric import Overlay
from .store import Contents, Store

log = logging.getLogger(__name__)


class StoreKeeper:
    """`allotments` and `established` are current here at once, and reach the disk soon after."""

    def __init__(self, store: Store, contents: Contents) -> None:
        self.allotments = contents.allotments
        self.established = contents.established
        self._store = store
        self._thread = ThreadPoolExecutor(1, "store")
        self._unsaved: tuple[Journal, dict[str, bool]] = {}, {}
        self._saving: asyncio.Task[None] | None = None

    async def save(self, change: Change, bindings: Mapping[str, bytes | None]) -> None:
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._thread, self._store.save, change, bindings)

    async def save_overlays(self, overlays: Mapping[str, Overlay | None]) -> None:
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._thread, self._store.save_overlays, overlays)

    def note(self, journal: Journal, established: Mapping[str, bool]) -> None:
        for key, number in journal.items():
            if number is None:
                self.allotments.pop(key, None)
            else:
                self.allotments[key] = number
        self._unsaved[0].update(journal)
        for port, is_established in established.items():
            if is_established != (port in self.established):
                self.established ^= {port}
                self._unsaved[1][port] = is_established
        if any(self._unsaved) and (self._saving is None or self._saving.done()):
            self._saving = asyncio.create_task(self._save_progress())

    async def flush(self) -> None:
        if self._saving is not None:
            await asyncio.shield(self._saving)

    async def close(self) -> None:
        self.note({}, {})
        await self.flush()
        self._thread.shutdown()
        self._store.close()

    async def _save_progress(self) -> None:
        loop = asyncio.get_running_loop()
        while any(self._unsaved):
            saving, self._unsaved = self._unsaved, ({}, {})
            try:
                await loop.run_in_executor(self._thread, self._store.save_progress, *saving)
            except AgentError as error:
                # The next change tries again. Until then, a restart would renumber some flows.
                log.error("%s", error)
                self._unsaved = saving[0] | self._unsaved[0], saving[1] | self._unsaved[1]
                return
