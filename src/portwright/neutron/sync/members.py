"""Hands a large group's members to the engine a chunk at a time. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

_CHUNK = 200


class NewMembers:
    """The ports of other hosts that the engine has yet to get, oldest first.

    Only new members wait here, and they only allow more. A change to a member that the engine
    already has may revoke something, so it applies at once.
    """

    def __init__(self) -> None:
        self._queue: dict[str, set[str]] = {}
        self._gone: set[str] = set()
        self._waiting_in: Counter[str] = Counter()
        self._released: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._queue)

    @property
    def released(self) -> Collection[str]:
        return self._released

    def wait_in(self, group: str) -> bool:
        return group in self._waiting_in

    def admit(self, id_: str, groups: Sequence[str]) -> bool:
        """Takes in a port's current groups. Returns whether the change applies at once."""
        if not groups:
            self._released.discard(id_)
            self._gone.update([id_] if id_ in self._queue else ())
        elif id_ not in self._released:
            # It waits in its old groups too, so that its turn wakes each of them.
            added = set(groups).difference(self._queue.setdefault(id_, set()))
            self._queue[id_] |= added
            self._waiting_in.update(added)
            self._gone.discard(id_)
            return False
        return True

    def skip(self, id_: str) -> None:
        """The engine gets this port now, as a local one."""
        self._released.add(id_)

    def release(self, *, everything: bool) -> Iterator[tuple[str, list[str]]]:
        """The next chunk of ports, each with the groups whose last waiting member it is."""
        for id_ in list(islice(self._queue, None if everything else _CHUNK)):
            (self._gone.remove if id_ in self._gone else self._released.add)(id_)
            groups = self._queue.pop(id_)
            self._waiting_in.subtract(groups)
            done = [group for group in groups if not self._waiting_in[group]]
            for group in done:
                del self._waiting_in[group]
            yield id_, done
