"""Hands a large group's members to the engine a chunk at a time. No I/O."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice

_CHUNK = 200


class NewMembers:
    """The ports of other hosts that the engine has yet to get, oldest first.

    Only new members wait here, and they only allow more. A change to a member that the engine
    already has may revoke something, so it applies at once.
    """

    def __init__(self) -> None:
        self._queue: dict[str, set[str]] = {}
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
        self._leave_queue(id_)
        if not groups:
            self._released.discard(id_)
        elif id_ not in self._released:
            self._queue[id_] = set(groups)
            self._waiting_in.update(self._queue[id_])
        return id_ not in self._queue

    def skip(self, id_: str) -> None:
        """The engine gets this port now, as a local one."""
        self._released.add(id_)

    def release(self, *, everything: bool) -> list[str]:
        """The next chunk of ports."""
        chunk = list(islice(self._queue, None if everything else _CHUNK))
        for id_ in chunk:
            self._leave_queue(id_)
        self._released.update(chunk)
        return chunk

    def _leave_queue(self, id_: str) -> None:
        for group in self._queue.pop(id_, ()):
            self._waiting_in[group] -= 1
            if not self._waiting_in[group]:
                del self._waiting_in[group]
