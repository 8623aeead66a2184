"""The deferred queue: what each group and remote lacks in the switch, and whose turn it is."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Generic, TypeVar

from portwright.model import Direction, Rule, SecurityGroup
from portwright.pipeline.subjects import Batch
from portwright.policy import Address, Clause, GroupOutline, Member, Remote, clause_of

_Item = TypeVar("_Item")

# Loading this many flows holds up the provider lane for a few milliseconds at most.
CHUNK = 500


class Backlog(Generic[_Item]):
    """The difference between what something should have in the switch and what it was sent."""

    def __init__(self, project: str) -> None:
        self.project = project
        self.missing: dict[_Item, None] = {}
        self.stale: dict[_Item, None] = {}

    def __len__(self) -> int:
        return len(self.missing) + len(self.stale)

    @property
    def awaited(self) -> bool:
        """Whether a port that has its device needs this."""
        raise NotImplementedError

    def want(self, items: Iterable[_Item]) -> None:
        _move(items, cancelling=self.stale, into=self.missing)

    def unwant(self, items: Iterable[_Item]) -> None:
        _move(items, cancelling=self.missing, into=self.stale)

    def take_stale(self, batch: Batch, limit: int | None = None) -> int:
        items = list(islice(self.stale, limit))
        for item in items:
            del self.stale[item]
        batch.remove.extend(filter(None, map(self._subject, items)))
        return len(items)

    def take_missing(self, batch: Batch, flows: float, only: Iterable[_Item] | None = None) -> int:
        """Takes items until they make `flows` flows, and returns how many they make."""
        taken, size = [], 0
        for item in self.missing if only is None else only:
            if size >= flows:
                break
            taken.append(item)
            if (subject := self._subject(item)) is not None:
                batch.add.append(subject)
                size += subject.size if isinstance(subject, Clause) else 1
        if len(taken) == len(self.missing):
            self.missing = {}  # An emptied dictionary would keep its size.
        else:
            for item in taken:
                del self.missing[item]
        return size

    def take_all(self, batch: Batch) -> None:
        self.take_stale(batch)
        self.take_missing(batch, float("inf"))

    def _subject(self, item: _Item) -> Clause | Member | None:
        raise NotImplementedError


class GroupLoad(Backlog[Rule]):
    """`users` are the local ports that need the group; `plugged` and `live` are among them."""

    def __init__(self, id_: str, project: str) -> None:
        super().__init__(project)
        self.id = id_
        self.group: SecurityGroup | None = None
        self.outline: GroupOutline | None = None
        self.outline_sent: GroupOutline | None = None
        self.remotes: list[RemoteLoad] = []
        self.users: set[str] = set()
        self.plugged: set[str] = set()
        self.live: set[str] = set()

    def __len__(self) -> int:
        return super().__len__() + (self.outline != self.outline_sent)

    @property
    def awaited(self) -> bool:
        return bool(self.plugged)

    def take_outline(self, batch: Batch) -> None:
        if self.outline != self.outline_sent:
            batch.groups[self.id] = self.outline_sent = self.outline

    def take_stale(self, batch: Batch, limit: int | None = None) -> int:
        self.take_outline(batch)
        return super().take_stale(batch, limit)

    def _subject(self, item: Rule) -> Clause | None:
        return clause_of(self.id, item)


class RemoteLoad(Backlog[Address]):
    """`groups` are those whose rules name the remote, and whether any of these rules denies."""

    def __init__(self, remote: Remote, direction: Direction, project: str) -> None:
        super().__init__(project)
        self.remote = remote
        self.direction: Direction = direction
        self.groups: dict[GroupLoad, bool] = {}

    @property
    def awaited(self) -> bool:
        return any(group.plugged for group in self.groups)

    def _subject(self, item: Address) -> Member:
        return Member(self.remote, self.direction, *item)


class DeferredQueue:
    """Projects take turns. Within one, what a plugged port waits for goes first, smallest first."""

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

    def take(self, batch: Batch, flows: int) -> tuple[int, list[Backlog[Any]]]:
        """Takes a chunk: up to `flows` new flows of one project, and removals, which are free.

        Returns the number of new flows, and the loads that were served.
        """
        served: dict[Backlog[Any], None] = {}
        room = CHUNK // 2 if flows else CHUNK
        for load in self:
            if room > 0 and (load.stale or not load.missing):
                room -= load.take_stale(batch, room) + 1
                served[load] = None
        added = 0
        for load in self._next_turn() if flows else ():
            if added >= flows:
                break
            load.take_stale(batch, 0)
            added += load.take_missing(batch, flows - added)
            served[load] = None
        for load in served:
            self.update(load)
        return added, list(served)

    def _next_turn(self) -> list[Backlog[Any]]:
        for project, loads in self._projects.items():
            if waiting := [load for load in loads if load.missing]:
                self._projects[project] = self._projects.pop(project)
                return sorted(waiting, key=lambda load: (not load.awaited, len(load.missing)))
        return []


def _move(items: Iterable[_Item], cancelling: dict[_Item, None], into: dict[_Item, None]) -> None:
    if not cancelling:
        into.update(dict.fromkeys(items))
        return
    for item in items:
        if item in cancelling:
            del cancelling[item]
        else:
            into[item] = None
