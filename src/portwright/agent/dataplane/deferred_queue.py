"""The deferred queue: all the work that may wait, and whose turn it is."""

from collections.abc import Container, Iterator
from typing import Any

from portwright.pipeline.subjects import Batch

from .pending_flows import Backlog

__all__ = ["CHUNK", "Backlog", "DeferredQueue"]

# Loading this many flows holds up the provider lane for a few milliseconds at most.
CHUNK = 500


class DeferredQueue:
    """All the work that may wait, by project.

    Projects take turns. Within one, what a plugged port waits for goes first, the smallest first.
    """

    def __init__(self) -> None:
        self._projects: dict[str, dict[Backlog[Any], None]] = {}

    def __bool__(self) -> bool:
        return bool(self._projects)

    def __iter__(self) -> Iterator[Backlog[Any]]:
        for loads in self._projects.values():
            yield from loads

    def update(self, load: Backlog[Any]) -> None:
        if len(load):
            self._projects.setdefault(load.project, {})[load] = None
        elif load in self._projects.get(load.project, ()):
            del self._projects[load.project][load]
            if not self._projects[load.project]:
                del self._projects[load.project]

    def take(
        self, batch: Batch, flows: int, held: Container[object] = ()
    ) -> tuple[int, list[Backlog[Any]]]:
        """Takes a chunk: up to `flows` new flows of one project, and removals, which are free.

        It passes over what is `held`. Returns the number of new flows, and who was served.
        """
        served: dict[Backlog[Any], None] = {}
        room = CHUNK // 2 if flows else CHUNK
        for load in self:
            if room > 0 and (load.stale or not load.missing) and load not in held:
                room -= load.take_stale(batch, room) + 1
                served[load] = None
        added = 0
        for load in self._next_turn(held) if flows else ():
            if added >= flows:
                break
            load.take_stale(batch, 0)
            added += load.take_missing(batch, flows - added)
            served[load] = None
        for load in served:
            self.update(load)
        return added, list(served)

    def _next_turn(self, held: Container[object]) -> list[Backlog[Any]]:
        for project, loads in self._projects.items():
            if waiting := [load for load in loads if load.missing and load not in held]:
                self._projects[project] = self._projects.pop(project)
                return sorted(waiting, key=lambda load: (not load.awaited, len(load.missing)))
        return []
