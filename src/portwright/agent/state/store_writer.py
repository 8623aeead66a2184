"""Runs the store on a thread of its own, so that the disk never holds up a port."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from portwright.agent.dataplane.tunnels import TunnelEntry
from portwright.agent.errors import AgentError
from portwright.model import Change, Key, StateObject, key_of
from portwright.pipeline.manager.ids import Journal

from .id_journal import IdJournal, Progress
from .store import Contents, Store

log = logging.getLogger(__name__)

_SAVE_INTERVAL = 1.0
# The file is empty, so a full disk still has room for it.
_BEHIND = "store-is-behind"


class StoreWriter:
    """The store's writer.

    `allocations` and `established` are current here and in the id journal at once, and in the store
    a moment later. If the store `is_cache` of a server's state, a change that cannot be written is
    kept for later and not refused, so that a full disk blocks no revocation. The store is then
    marked as behind, and the next start must not put its old state back into the switch.
    """

    def __init__(self, store: Store, contents: Contents) -> None:
        self.allocations = contents.allocations
        self.established = contents.established
        self.is_cache = False
        self._store = store
        self._behind_mark = store.path.parent / _BEHIND
        self._late_objects: dict[Key, StateObject | None] = {}
        self._late_bindings: dict[str, bytes | None] = {}
        self._thread = ThreadPoolExecutor(1, "store")
        self._journal = IdJournal(store.path.parent)
        self._unsaved = Progress()
        self._saving = asyncio.Lock()
        self._failing = False
        self._due = asyncio.Event()
        self._recover()

    async def save(self, change: Change, bindings: Mapping[str, bytes | None]) -> None:
        if not self._has_late_changes:
            try:
                return await self._write(change, bindings)
            except AgentError as error:
                if not self.is_cache:
                    raise
                log.error("%s. Changes still apply, and are stored when there is room", error)
        with suppress(OSError):
            self._behind_mark.touch()
        self._late_objects |= dict.fromkeys(change.remove) | {key_of(v): v for v in change.put}
        self._late_bindings |= bindings
        self._due.set()
        return None

    @property
    def is_behind(self) -> bool:
        """Whether the store lacks changes that the switch has had, in this run or the last."""
        return self._has_late_changes or self._behind_mark.exists()

    def caught_up(self) -> None:
        """Call it when the state has been made equal to the server's."""
        if not self._has_late_changes:
            with suppress(OSError):
                self._behind_mark.unlink()

    async def save_tunnels(self, changes: Mapping[TunnelEntry, bool]) -> None:
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._thread, self._store.save_tunnels, changes)

    def note(self, journal: Journal, established: Mapping[str, bool]) -> None:
        """What is noted outlives the process."""
        news = {port: now for port, now in established.items() if now != (port in self.established)}
        if progress := Progress(journal, news):
            self._journal.append(progress)
            self._take(progress)

    async def keep(self) -> None:
        """Moves what is noted to the store, until it is cancelled."""
        while await self._due.wait():
            await asyncio.sleep(_SAVE_INTERVAL)
            await self.flush()

    async def flush(self) -> None:
        await asyncio.shield(self._save_late_changes())
        await asyncio.shield(self._save_progress())

    async def close(self) -> None:
        await self.flush()
        self._thread.shutdown()
        self._journal.close()
        self._store.close()

    @property
    def _has_late_changes(self) -> bool:
        return bool(self._late_objects or self._late_bindings)

    async def _write(self, change: Change, bindings: Mapping[str, bytes | None]) -> None:
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._thread, self._store.save, change, bindings)

    async def _save_late_changes(self) -> None:
        """They stay listed while they are written, so that a newer change cannot overtake them."""
        if not self._has_late_changes:
            return
        objects, bindings = dict(self._late_objects), dict(self._late_bindings)
        put = tuple(value for value in objects.values() if value is not None)
        remove = tuple(key for key, value in objects.items() if value is None)
        with suppress(AgentError):
            await self._write(Change(put, remove), bindings)
            if (objects, bindings) == (self._late_objects, self._late_bindings):
                self._late_objects, self._late_bindings = {}, {}
                self.caught_up()
                log.info("the store has caught up")

    def _take(self, progress: Progress) -> None:
        for key, number in progress.numbers.items():
            if number is None:
                self.allocations.pop(key, None)
            else:
                self.allocations[key] = number
        for port, now in progress.established.items():
            (self.established.add if now else self.established.discard)(port)
        self._unsaved.update(progress)
        self._due.set()

    def _recover(self) -> None:
        for progress in self._journal.read():
            self._take(progress)
        # After a full disk the log may have gaps, and then still no two names may share a number.
        owners = {(key[0], number): key for key, number in self.allocations.items()}
        for key, number in self._unsaved.numbers.items():
            if number is not None:
                owners[key[0], number] = key
        losers = (key for key, number in self.allocations.items() if owners[key[0], number] != key)
        self._take(Progress(dict.fromkeys(losers)))

    async def _save_progress(self) -> None:
        async with self._saving:
            if not self._has_late_changes:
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
                self._journal.reset(self._unsaved)
