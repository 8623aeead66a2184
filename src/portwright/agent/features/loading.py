"""Finds the configured features, through entry points.

An entry of `portwright.functions` is a feature that has only functions. If another feature has the
same functions, the entry names that part of it: `disabled_extensions = ["dscp"]` turns off one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from portwright.agent.config import Config, convert
from portwright.agent.errors import ConfigError
from portwright.agent.watch.counters import DROP_COUNTERS
from portwright.agent.watch.functions import AFTER_FILTER, BEFORE_FILTER
from portwright.feature import Feature
from portwright.functions import FILTERS, ArpResponder, Forwarding
from portwright.pipeline import Function

FEATURES, FUNCTIONS = "portwright.features", "portwright.functions"


@dataclass(frozen=True, slots=True)
class LoadedFeatures:
    """The features of one configuration.

    `functions` makes the whole pipeline's functions anew, the core's too. `broken` has the cause
    for each feature that is installed, is not listed in `extensions`, and cannot be imported.
    """

    features: Sequence[Feature]
    functions: Callable[[], list[Function]]
    broken: Mapping[str, str] = field(default_factory=dict)


def load_features(config: Config) -> LoadedFeatures:
    installed = _installed(FUNCTIONS) | _installed(FEATURES)
    for name in (*config.extensions, *config.disabled_extensions, *config.extension):
        if name not in installed:
            known = ", ".join(sorted(installed))
            raise ConfigError(f"no extension named '{name}' is installed; there are: {known}")
    features, broken = [], {}
    wanted: dict[type[Function], tuple[str, object]] = {}
    for name in dict.fromkeys((*sorted(_installed(FEATURES)), *config.extensions)):
        if name in config.disabled_extensions:
            continue
        if installed[name].group == FUNCTIONS:
            for kind in _function_kinds(installed[name]):
                wanted.setdefault(kind, (name, _settings(config, name, kind.settings_type)))
            continue
        try:
            feature_kind = feature_class(name)
        except ConfigError as error:
            if name in config.extensions:
                raise
            broken[name] = str(error)
            continue
        if feature_kind.on_by_default or name in config.extensions:
            with _loading(name):
                feature = feature_kind(_settings(config, name, feature_kind.settings_type))
            features.append(feature)
            for kind in feature.functions:
                shared = kind.settings_type is feature.settings_type
                wanted[kind] = name, feature.settings if shared else None
    disabled = {_installed(FUNCTIONS).get(name) for name in config.disabled_extensions}
    for entry in filter(None, disabled):
        for kind in _function_kinds(entry) if _is_part_of(entry, features) else ():
            wanted.pop(kind, None)

    def functions() -> list[Function]:
        made: list[Function] = [*(kind(config.firewall) for kind in FILTERS), Forwarding()]
        made += (kind() for kind in (*BEFORE_FILTER, *AFTER_FILTER, *DROP_COUNTERS))
        if config.uplinks.arp_responder:
            made.append(ArpResponder())
        for kind, (name, settings) in wanted.items():
            with _loading(name):
                made.append(kind(settings))
        return made

    return LoadedFeatures(features, functions, broken)


def installed_features() -> list[str]:
    return sorted(_installed(FEATURES))


def feature_class(name: str) -> type[Feature]:
    """Imports an installed feature, or raises `ConfigError`."""
    entry = _installed(FEATURES)[name]
    with _loading(name):
        kind = entry.load()
        if not (isinstance(kind, type) and issubclass(kind, Feature)):
            raise TypeError(f"{entry.value} is not a subclass of portwright.feature.Feature")
        if kind.name != name:
            raise ValueError(f"{entry.value} is named '{kind.name}'")
        return kind


def idle_sections(config: Config) -> list[str]:
    """A warning for each extension that has settings, and is neither turned on nor off."""
    loaded = (feature.name for feature in load_features(config).features)
    named = {*loaded, *config.extensions, *config.disabled_extensions}
    return [
        f"[extension.{name}] has no effect: `extensions` does not list '{name}'"
        for name, section in config.extension.items()
        if name not in named and section
    ]


@cache
def _installed(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=group)}


def _is_part_of(entry: EntryPoint, features: Sequence[Feature]) -> bool:
    """Goes by the module's name, because a disabled extension may be impossible to import."""
    return any(entry.module == kind.__module__ for f in features for kind in f.functions)


def _function_kinds(entry: EntryPoint) -> Sequence[type[Function]]:
    """An entry point names a function, or several that share their settings."""
    with _loading(entry.name):
        loaded = entry.load()
        kinds = loaded if isinstance(loaded, list | tuple) else [loaded]
        if not all(isinstance(kind, type) and issubclass(kind, Function) for kind in kinds):
            raise TypeError(f"{entry.value} is not a subclass of portwright.pipeline.Function")
        return kinds


def _settings(config: Config, name: str, kind: type[Any]) -> object:
    with _loading(name):
        return convert(config.extension.get(name, {}), kind, f"[extension.{name}]")


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ConfigError(f"extension '{name}' cannot be loaded: {cause}") from error
