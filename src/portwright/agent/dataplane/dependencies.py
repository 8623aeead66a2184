"""What each call of a feature's hook has read, so that a change repeats only some calls."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from portwright.agent.config import Config
from portwright.model import Change, Key, Port, State, StateObject, Subnet, key_of

_Call = TypeVar("_Call", bound=Hashable)
# One object, a whole kind, those of a kind that refer to a key, the ports that have an address, or
# what is loaded of an object.
Read = tuple[str, ...]


class Dependencies(Generic[_Call]):
    """An index from what was read to the calls that read it."""

    def __init__(self) -> None:
        self._reads: dict[_Call, set[Read]] = {}
        self._readers: dict[Read, set[_Call]] = {}
        # Listing a large group's references is slow, so it is done only for kinds that are asked.
        self._referring_kinds: set[str] = set()

    def note(self, call: _Call, read: Read) -> None:
        self._reads.setdefault(call, set()).add(read)
        self._readers.setdefault(read, set()).add(call)
        if read[0] == "referring":
            self._referring_kinds.add(read[1])

    def forget(self, call: _Call) -> None:
        for read in self._reads.pop(call, ()):
            self._readers[read].discard(call)
            if not self._readers[read]:
                del self._readers[read]

    def readers(self, read: Read) -> set[_Call]:
        return set(self._readers.get(read, ()))

    def affected(self, state: State, change: Change) -> set[_Call]:
        """The calls to repeat for a change that `state` does not have yet."""
        reads = self._changed(state, change) if self._readers else ()
        return {call for read in reads for call in self._readers.get(read, ())}

    def _changed(self, state: State, change: Change) -> Iterator[Read]:
        new = {key_of(value): value for value in change.put}
        for key in (*change.remove, *new):
            yield from (("object", *key), ("kind", key[0]))
            for port in (state.get(key), new.get(key)):
                if isinstance(port, Port):
                    yield from (("ip", port.network_id, ip.ip_address) for ip in port.fixed_ips)
            if key[0] in self._referring_kinds:
                for value in filter(None, (state.get(key), new.get(key))):
                    yield from (("referring", key[0], *target) for target in value.references())


class RecordingView:
    """The `StateView` that one call gets. It tells `note` of each read, and keeps the warnings."""

    def __init__(
        self,
        config: Config,
        state: State,
        loaded: Mapping[Key, StateObject],
        version: Callable[[Key], object],
        note: Callable[[Read], None] = lambda _: None,
    ) -> None:
        self.host = config.host
        self.warnings: list[str] = []
        self.versions_read: set[Key] = set()
        self._config = config
        self._state = state
        self._loaded = loaded
        self._version = version
        self._note = note

    def is_local(self, port: Port) -> bool:
        return self._config.is_local(port)

    def get(self, kind: type[Any], id_: str) -> Any:
        key = kind.section, id_
        self._note(("object", *key))
        return self._state.get(key)

    def all(self, kind: type[Any]) -> list[Any]:
        section = kind.section
        self._note(("kind", section))
        objects = self._state.of_kind(section)
        return [objects[id_] for id_ in sorted(objects)]

    def referring_to(self, key: Key, kind: type[Any]) -> list[Any]:
        section = kind.section
        self._note(("referring", section, *key))
        users = sorted(user for user in self._state.users_of(key) if user[0] == section)
        return list(map(self._state.get, users))

    def subnets_of(self, network_id: str) -> tuple[Subnet, ...]:
        self._note(("referring", "subnets", "networks", network_id))
        return self._state.subnets_of(network_id)

    def ports_with_address(self, network_id: str, address: str) -> list[Port]:
        self._note(key := ("ip", network_id, address))
        return [self._state.ports[id_] for _, id_ in sorted(self._state.users_of(key))]

    def loaded(self, kind: type[Any], id_: str) -> Any:
        key = kind.section, id_
        self._note(("loaded", *key))
        return self._loaded.get(key)

    def version(self, kind: type[Any], id_: str) -> object:
        key = kind.section, id_
        self._note(("version", *key))
        self.versions_read.add(key)
        return self._version(key)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(str(text))
