"""Loads the features' adapters, and calls them so that one's fault harms no other."""

import json
import logging
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from importlib.metadata import entry_points
from typing import Any, TypeVar

from msgspec.structs import replace

from portwright.agent.config import Config
from portwright.agent.errors import ConfigError
from portwright.agent.features.watchdog import WATCHDOG
from portwright.model import State
from portwright.neutron.rpc.objects import OLDEST_VERSIONS, Fields, Resource, parse_version
from portwright.neutron.sync.port_binding import HostBinding, LocalPort

from .base import Adapter, StockSettings
from .subnets import SubnetAdapter

log = logging.getLogger(__name__)

_T = TypeVar("_T")

WATCHDOG.watch(Adapter)


def installed_adapters(disabled: Collection[str] = ()) -> dict[str, type[Adapter]]:
    """Each installed feature's adapter, by the feature's name. One that cannot be loaded is left
    out, so whatever setting asks for it is refused."""
    found = {}
    for entry in sorted(entry_points(group="portwright.features"), key=lambda entry: entry.name):
        try:
            if entry.name not in disabled and (path := entry.load().neutron):
                if not issubclass(adapter := pkgutil.resolve_name(path), Adapter):
                    raise TypeError(f"{path} is no subclass of portwright.neutron.adapter.Adapter")
                if not all(map(parse_version, adapter.object_types.values())):
                    raise ValueError(f'{path}: each of object_types needs a version, like "1.0"')
                found[entry.name] = adapter
        except Exception:
            log.exception("the Neutron adapter of feature '%s' cannot be loaded", entry.name)
    return found


class Adapters:
    """The adapters that the stock settings turn on (`enabled`), and the others (`disabled`)."""

    def __init__(self, installed: Mapping[str, type[Adapter]], stock: StockSettings) -> None:
        self.enabled: dict[str, Adapter] = {}
        self._settings: dict[str, dict[str, Any]] = {}
        for name, kind in installed.items():
            try:
                if (adapter := kind(stock)).enabled():
                    self._settings[name], self.enabled[name] = dict(adapter.settings()), adapter
            except ConfigError:
                raise
            except Exception:
                log.exception("the Neutron adapter of feature '%s' has failed", name)
        self.disabled = {name: kind for name, kind in installed.items() if name not in self.enabled}
        self.translating = dict(self.enabled)
        if any(adapter.needs_subnets for adapter in self.enabled.values()):
            self.translating["(subnets)"] = SubnetAdapter(stock)

    @property
    def object_types(self) -> dict[str, str]:
        """Every type that is in use, with its oldest version."""
        theirs = (adapter.object_types for adapter in self.translating.values())
        return {type_: v for types in (*theirs, OLDEST_VERSIONS) for type_, v in types.items()}

    @property
    def bridge_prefixes(self) -> tuple[str, ...]:
        return tuple(start for each in self.enabled.values() for start in each.bridge_prefixes)

    @property
    def stock_bridges(self) -> list[tuple[str, str]]:
        return [pair for each in self.enabled.values() for pair in each.stock_bridges.items()]

    @property
    def reset_on_adoption(self) -> list[tuple[str, Mapping[str, Any]]]:
        return [row for each in self.enabled.values() for row in each.reset_on_adoption.items()]

    def kinds(self, but_for: Collection[str] = ()) -> set[str]:
        """The kinds of object that come from Neutron, or did before a feature was turned off."""
        owners: dict[str, Adapter | type[Adapter]] = {"(subnets)": SubnetAdapter}
        owners |= {**self.disabled, **self.enabled}
        spared = {kind.section for name in but_for for kind in owners[name].kinds}
        return {kind.section for owner in owners.values() for kind in owner.kinds} - spared

    def configure(self, config: Config) -> Config:
        """Turns the features on and off as the stock settings say. What Portwright's own file says
        of a feature stands."""
        on = dict.fromkeys((*config.extensions, *self.enabled))
        off = dict.fromkeys((*config.disabled_extensions, *(self.disabled.keys() - on.keys())))
        sections = dict(config.extension)
        for name in self.enabled:
            if settings := self._settings[name]:
                sections[name] = settings | dict(sections.get(name, {}))
        return replace(config, extensions=(*on,), disabled_extensions=(*off,), extension=sections)

    def report(self) -> Fields:
        def add(adapter: Adapter) -> None:
            # A value that cannot be sent would fail the whole report.
            keys.update(json.loads(json.dumps(dict(adapter.report()))))

        names = (adapter.extension for adapter in self.enabled.values())
        keys: dict[str, Any] = {"extensions": sorted(filter(None, names))}
        for name, adapter in self.enabled.items():
            _guarded(name, partial(add, adapter), None)
        return keys

    def bind(self, port: Resource, usual: HostBinding | None, plugged: bool) -> HostBinding | None:
        """The first adapter's claim on the port."""
        for name, adapter in self.enabled.items():
            claim = _guarded(name, partial(adapter.bind, port, usual, plugged), None)
            if isinstance(claim, HostBinding):
                return claim
        return None

    def preflight(self, ports: Mapping[str, LocalPort], state: State) -> Iterator[str]:
        for name, adapter in self.enabled.items():
            failed = [f"feature '{name}' could not say what would change; the log has the cause"]
            yield from _guarded(name, lambda: list(adapter.preflight(ports, state)), failed)  # noqa: B023


def _guarded(feature: str, hook: Callable[[], _T], otherwise: _T) -> _T:
    try:
        with WATCHDOG.watching():
            return hook()
    except Exception:
        log.exception("the Neutron adapter of feature '%s' has failed", feature)
        return otherwise
