"""The deferred queue: all the work that may wait, and whose turn it is."""

from collections.abc import Container, Iterator
from typing import Any

from portwright.pipeline.batch import Batch

from .pending_flows import PendingFlows

# Loading this many flows holds up the provider lane for a few milliseconds at most.
CHUNK = 500


class DeferredQueue:
    """All the work that may wait, by project.

    Projects take turns. Within one, what a plugged port waits for goes first, the smallest first.
    """

    def __init__(self) -> None:
        self._projects: dict[str, dict[PendingFlows[Any], None]] = {}

    def __bool__(self) -> bool:
        return bool(self._projects)

    def __iter__(self) -> Iterator[PendingFlows[Any]]:
        for entries in self._projects.values():
            yield from entries

    def update(self, entry: PendingFlows[Any]) -> None:
        if len(entry):
            self._projects.setdefault(entry.project, {})[entry] = None
        elif entry in self._projects.get(entry.project, ()):
            del self._projects[entry.project][entry]
            if not self._projects[entry.project]:
                del self._projects[entry.project]

    def take(
        self, batch: Batch, flows: int, held: Container[object] = ()
    ) -> tuple[int, list[PendingFlows[Any]]]:
        """Takes a chunk: up to `flows` new flows of one project, and removals, which are free.

        It passes over what is `held`. Returns the number of new flows, and who was served.
        """
        served: dict[PendingFlows[Any], None] = {}
        room = (flows + 1) // 2 if flows else CHUNK
        for entry in self:
            if room > 0 and (entry.stale or not entry.missing) and entry not in held:
                room -= entry.take_stale(batch, room) + 1
                served[entry] = None
        added = 0
        for entry in self._next_turn(held) if flows else ():
            if added >= flows:
                break
            entry.take_stale(batch, 0)
            added += entry.take_missing(batch, flows - added)
            served[entry] = None
        for entry in served:
            self.update(entry)
        return added, list(served)

    def _next_turn(self, held: Container[object]) -> list[PendingFlows[Any]]:
        for project, entries in self._projects.items():
            if waiting := [entry for entry in entries if entry.missing and entry not in held]:
                self._projects[project] = self._projects.pop(project)
                return sorted(waiting, key=lambda entry: (not entry.awaited, len(entry.missing)))
        return []
