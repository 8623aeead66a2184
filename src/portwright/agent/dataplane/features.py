"""Calls the features' pure hooks, and keeps their answers up to date.

A hook is called again only when something that it read has changed. One that raises keeps its last
good answer and gets a warning. The exception is the `port_data` of a feature that filters, which
closes the port: its last answer might allow what the new policy denies.
"""

import logging
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from portwright.agent.config import Config
from portwright.feature import Feature, SwitchPort
from portwright.model import NOUNS, Change, Key, State, StateObject, key_of
from portwright.model.kinds import CORE
from portwright.pipeline import BoundPort, FlowError, Packet, Slot, Verdict
from portwright.pipeline.batch import Batch, Item
from portwright.pipeline.manager.compiler import cause_of
from portwright.policy import PolicyError

from .dependencies import Dependencies, RecordingView
from .item_sets import ItemSet, Progress

log = logging.getLogger(__name__)

# The key in `external_ids` that names the feature to which a switch port belongs.
OWNER = "portwright-feature"
MAX_RESOURCES = 10_000
# A set counts as small if it has few new items, and at most this many times as many in all.
_LISTED_PER_FLOW = 4


class Call(NamedTuple):
    """One hook of one feature, for one port or object."""

    feature: str
    hook: Literal["port_data", "items", "resources"]
    key: Key


class FeatureState:
    """What the features have made of the state: data on ports, items, and switch resources."""

    def __init__(self, config: Config, features: Sequence[Feature], state: State) -> None:
        self.resources: dict[Call, tuple[SwitchPort, ...]] = {}
        self.switch_port_prefixes = tuple(p for f in features for p in f.switch_port_prefixes)
        self._config = config
        self._features = features
        self._state = state
        self._on_ports = [feature for feature in features if _overrides(feature, "port_data")]
        self._owners = {kind.section: f for f in features for kind in f.kinds}
        self._dependencies: Dependencies[Call] = Dependencies()
        self._data: dict[Call, object] = {}
        self._views: dict[Call, RecordingView] = {}
        self._failures: dict[Call, str] = {}
        self._due: set[Call] = set()
        self._changed_resources: set[Call] = set()
        self._sets: dict[Key, ItemSet] = {}
        # The sets that have work left, in the order of their turns.
        self._queue: dict[Key, ItemSet] = {}
        self._loaded: dict[Key, StateObject] = {}
        self._filter_data: set[type] = set()
        for section in self._owners:
            self._mark_due((section, id_) for id_ in state.of_kind(section))

    def view(self) -> RecordingView:
        """A view that nothing depends on, for a task or a status line."""
        return RecordingView(self._config, self._state, self._loaded, self._version)

    def before(self, change: Change) -> None:
        """Notes what a change affects, while the state does not have it yet."""
        self._due |= self._dependencies.affected(self._state, change)
        self._mark_due((*change.remove, *map(key_of, change.put)))

    def refresh(self) -> set[str]:
        """Repeats the calls that are due for objects. Returns the ports that are due."""
        due, self._due = self._due, set()
        for call in sorted(due):
            if call.hook == "items":
                self._list_items(call)
            elif call.hook == "resources":
                self._list_resources(call)
        return {call.key[1] for call in due if call.hook == "port_data"}

    def with_data(self, port: BoundPort) -> BoundPort:
        """Raises `PolicyError` if the port must stay closed."""
        data = {}
        for feature in self._on_ports:
            call = Call(feature.name, "port_data", ("ports", port.id))
            filters = any(function.slot is Slot.FILTER for function in feature.functions)
            try:
                self._data[call] = feature.port_data(port, self._begin(call))
            except Exception as error:
                if filters and isinstance(error, FlowError):
                    raise PolicyError(str(error)) from None  # It closes the port on purpose.
                self._fail(call, error)
                if filters:
                    raise PolicyError(self._failures.pop(call)) from None
            if (value := self._data.get(call)) is not None:
                data[feature.name] = value
                self._filter_data.update([type(value)] if filters else ())
        # `BoundPort.qos` is a released name for what that feature attaches.
        return replace(port, data=tuple(data.values()), qos=data.get("qos", ())) if data else port

    def filters_differ(self, old: BoundPort, new: BoundPort) -> bool:
        """Whether a feature that filters has other data for the port."""
        return any(old.data_of(kind) != new.data_of(kind) for kind in self._filter_data)

    def explain(self, port: BoundPort, packet: Packet) -> Iterator[Verdict]:
        verdicts = (feature.explain(port, packet, self.view()) for feature in self._features)
        return filter(None, verdicts)

    def forget_port(self, id_: str) -> None:
        for feature in self._on_ports:
            call = Call(feature.name, "port_data", ("ports", id_))
            self._end(call)
            self._data.pop(call, None)

    def port_warnings(self, id_: str) -> list[str]:
        calls = (Call(feature.name, "port_data", ("ports", id_)) for feature in self._on_ports)
        return [warning for call in calls for warning in self._warnings(call)]

    def object_warnings(self, keys: Iterable[Key]) -> Iterator[str]:
        for key in keys:
            if key[0] not in self._owners and key[0] not in CORE:
                noun = NOUNS[key[0]]
                yield f"{noun} {key[1]} has no effect, since its feature is off; see `extensions`"
            elif (owner := self._owners.get(key[0])) is not None:
                for call in (Call(owner.name, "items", key), Call(owner.name, "resources", key)):
                    yield from (f"{NOUNS[key[0]]} {key[1]}: {w}" for w in self._warnings(call))

    @property
    def failures(self) -> list[str]:
        return [f"{NOUNS[c.key[0]]} {c.key[1]}: {cause}" for c, cause in self._failures.items()]

    def take_changed_resources(self) -> dict[Call, tuple[SwitchPort, ...]]:
        changed, self._changed_resources = self._changed_resources, set()
        return {call: self.resources.get(call, ()) for call in changed}

    @property
    def has_queued(self) -> bool:
        return bool(self._queue)

    @property
    def pending(self) -> int:
        return sum(map(len, self._queue.values()))

    def is_loading(self, keys: Sequence[Key] | None) -> bool:
        """Whether items are queued for these objects, any with `None`, a deleted one or a port."""
        wanted = set(self._queue if keys is None or not self._queue else keys)
        return any(
            key in wanted or self._state.get(key) is None or self._ports_reading(key)
            for key in self._queue
        )

    def waiting_ports(self) -> set[str]:
        """The ports that wait for the version of a set that is loading."""
        loading = (key for key, items in self._queue.items() if items.is_loading)
        return {call.key[1] for key in loading for call in self._ports_reading(key)}

    def take_small_sets(self, count: int) -> list[Item]:
        """Up to `count` items that complete sets which ports wait for. Call `refresh` after it."""
        taken: list[Item] = []
        for key, items in self._queue.items():
            is_new = items.progress is Progress.LISTING and not items.listed
            if count > 0 and is_new and self._ports_reading(key):
                self._list_some(key, count * _LISTED_PER_FLOW)
                cost = max(1, items.missing, items.listed // _LISTED_PER_FLOW)
                if items.progress is Progress.ADDING and items.missing <= count:
                    taken += self._take_missing(key, count)
                count -= cost
        return taken

    def chunk(self, count: int, *, may_remove: bool) -> Batch:
        """Up to `count` items of the set whose turn it is. Call `refresh` after it."""
        key, items = next(iter(self._queue.items()))
        batch = Batch()
        if items.progress is Progress.LISTING:
            self._list_some(key, count)
        if items.progress is Progress.ADDING:
            batch.add += self._take_missing(key, count)
        elif items.progress is Progress.REMOVING and may_remove and not self._is_held(key):
            batch.remove += self._as_items(key, items.take_stale(count))
        del self._queue[key]
        if items.progress is not Progress.DONE:
            self._queue[key] = items
        elif self._state.get(key) is None:
            del self._sets[key]
        return batch

    def _list_some(self, key: Key, count: int) -> None:
        try:
            self._sets[key].list_some(count)
        except Exception as error:
            self._sets[key].abandon()
            self._fail(Call(self._owners[key[0]].name, "items", key), error)
            self._due |= self._ports_reading(key)

    def _take_missing(self, key: Key, count: int) -> list[Item]:
        taken = self._as_items(key, self._sets[key].take_missing(count))
        if not self._sets[key].is_loading:
            self._set_loaded(key)
        return taken

    def _as_items(self, key: Key, values: Iterable[Hashable]) -> list[Item]:
        feature = self._owners[key[0]]
        functions = frozenset(kind.name for kind in feature.functions)
        return [Item(feature.name, functions, value) for value in values]

    def _version(self, key: Key) -> object:
        items = self._sets.get(key)
        if items is None or Call(self._owners[key[0]].name, "items", key) in self._due:
            return None
        return items.version

    def _ports_reading(self, key: Key) -> set[Call]:
        readers = self._dependencies.readers(("version", *key))
        return {call for call in readers if call.hook == "port_data"}

    def _waits(self, call: Call) -> bool:
        """A port moves to the new versions of all its sets at once."""
        return any(
            k in self._sets and self._sets[k].is_loading for k in self._views[call].versions_read
        )

    def _is_held(self, key: Key) -> bool:
        """Whether a port still has the set's old version, because it waits for another set."""
        return any(map(self._waits, self._ports_reading(key)))

    def _mark_due(self, keys: Iterable[Key]) -> None:
        for key in keys:
            if (owner := self._owners.get(key[0])) is not None:
                calls = [Call(owner.name, "resources", key)]
                if any(kind.section == key[0] for kind in owner.item_kinds or owner.kinds):
                    calls.append(Call(owner.name, "items", key))
                self._due.update(call for call in calls if _overrides(owner, call.hook))

    def _list_items(self, call: Call) -> None:
        key, value = call.key, self._state.get(call.key)
        feature, view = self._owners[key[0]], self._begin(call)

        def lazily() -> Iterator[Hashable]:
            yield from feature.items(value, view)

        items = self._queue[key] = self._sets.setdefault(key, ItemSet())
        items.replace(() if value is None else lazily())
        if value is None:
            self._end(call)

    def _set_loaded(self, key: Key) -> None:
        if (value := self._state.get(key)) is None:
            self._loaded.pop(key, None)
        else:
            self._loaded[key] = value
        readers = self._dependencies.readers(("loaded", *key))
        self._due.update(call for call in readers if call.hook != "items")
        self._due.update(call for call in self._ports_reading(key) if not self._waits(call))

    def _list_resources(self, call: Call) -> None:
        self._changed_resources.add(call)
        if (value := self._state.get(call.key)) is None:
            self._end(call)
            self.resources.pop(call, None)
            return
        try:
            wanted = self._owners[call.key[0]].resources(value, self._begin(call))
            self.resources[call] = _checked(wanted)
        except Exception as error:
            self._fail(call, error)

    def _begin(self, call: Call) -> RecordingView:
        self._end(call)
        note = partial(self._dependencies.note, call)
        view = RecordingView(self._config, self._state, self._loaded, self._version, note)
        self._views[call] = view
        return view

    def _end(self, call: Call) -> None:
        self._dependencies.forget(call)
        self._views.pop(call, None)
        self._failures.pop(call, None)

    def _fail(self, call: Call, error: Exception) -> None:
        # One fault in a feature usually shows for many ports, and one traceback is enough.
        if not any(other.feature == call.feature for other in self._failures):
            log.error("feature %s failed in %s", call.feature, call.hook, exc_info=error)
        self._failures[call] = f"feature {call.feature} failed in {call.hook}: {cause_of(error)}"

    def _warnings(self, call: Call) -> list[str]:
        if (failure := self._failures.get(call)) is not None:
            return [f"{failure}; its last good result stays in use"]
        return self._views[call].warnings if call in self._views else []


def _overrides(feature: Feature, hook: str) -> bool:
    return getattr(type(feature), hook) is not getattr(Feature, hook)


def _checked(resources: Iterable[object]) -> tuple[SwitchPort, ...]:
    checked = []
    for resource in islice(resources, MAX_RESOURCES + 1):
        if not isinstance(resource, SwitchPort):
            raise FlowError(f"it yielded {resource!r}, which is not a switch resource")
        # A field of the wrong type would otherwise fail in the task that all features share.
        checked.append(msgspec.json.decode(msgspec.json.encode(resource), type=SwitchPort))
    if len(checked) > MAX_RESOURCES:
        raise FlowError(f"it yielded more than {MAX_RESOURCES:,} resources")
    return tuple(checked)
