"""Runs an adapter's hooks for one port, and records what they read. No I/O."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from portwright.agent.features.watchdog import WATCHDOG
from portwright.model import Port, StateObject
from portwright.neutron.adapter.base import Adapter
from portwright.neutron.rpc.objects import PORT, Query, Resource

from .cache import ResourceCache
from .port_binding import LocalPort

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Adapted:
    """What one adapter's hooks returned for one port."""

    objects: tuple[StateObject, ...] = ()
    port_fields: Mapping[str, Any] = field(default_factory=dict)
    reported_after: tuple[str, ...] = ()


class CacheLookup:
    """A `Lookup` that reads the cache, and keeps the `queries` that it was asked."""

    def __init__(self, cache: ResourceCache, types: Collection[str]) -> None:
        self.queries: set[Query] = set()
        self._cache = cache
        self._types = types

    def get(self, type_: str, id_: str | None) -> Resource | None:
        return next(iter(self.find(type_, "id", id_)), None) if id_ else None

    def find(self, type_: str, column: str, value: str) -> Sequence[Resource]:
        if type_ not in self._types:
            raise ValueError(f"{type_} is not in the adapter's object_types")
        self.queries.add(query := Query(type_, str(value), str(column)))
        return sorted(self._cache.find(query), key=lambda resource: resource.id)

    @property
    def is_complete(self) -> bool:
        """Whether everything that was read had arrived."""
        return all(map(self._is_known, self.queries))

    def _is_known(self, query: Query) -> bool:
        """One port that the server cannot send reads as absent, so that it harms only itself."""
        is_one_port = query == Query(PORT, query.value)
        return self._cache.is_answered(query) and (is_one_port or not self._cache.refusal(query))


def adapt(feature: str, adapter: Adapter, local: LocalPort, lookup: CacheLookup) -> Adapted | None:
    """None if a hook has raised. The caller must ignore the result of an incomplete lookup."""
    try:
        with WATCHDOG.watching():
            adapted = Adapted(
                tuple(adapter.objects(local, lookup)),
                dict(adapter.port_fields(local, lookup)),
                tuple(map(str, adapter.reported_after(local, lookup))),
            )
        if adapted.port_fields:
            # A value of the wrong type would otherwise make the whole store unreadable.
            amended = msgspec.json.encode(replace(local.port, **adapted.port_fields))
            msgspec.json.decode(amended, type=Port)
        for value in adapted.objects:
            if type(value) not in adapter.kinds:
                raise TypeError(f"{type(value).__name__} is not in the adapter's kinds")
    except Exception:
        if lookup.is_complete:
            text = "the Neutron adapter of feature '%s' has failed on port %s"
            log.exception(text, feature, local.port.id, extra={"port": local.port.id})
        return None
    return adapted
