"""Finds the configured functions, through the `portwright.functions` entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from portwright.functions import FILTERS, ArpResponder, Forwarding
from portwright.pipeline import Function

from .config import Config, convert
from .errors import ConfigError

GROUP = "portwright.functions"
# A state's QoS policies should work without further ado.
DEFAULT_EXTENSIONS = ("dscp", "bandwidth")


def load_functions(config: Config) -> list[Function]:
    installed = _installed()
    for name in (*config.extensions, *config.disabled_extensions, *config.extension):
        if name not in installed:
            known = ", ".join(sorted(installed))
            raise ConfigError(f"no extension named '{name}' is installed; there are: {known}")
    wanted = dict.fromkeys((*DEFAULT_EXTENSIONS, *config.extensions))
    functions: list[Function] = [*(kind(config.firewall) for kind in FILTERS), Forwarding()]
    if config.uplinks.arp_responder:
        functions.append(ArpResponder())
    for name in wanted:
        if name not in config.disabled_extensions:
            functions += _instantiate(installed[name], config.extension.get(name, {}))
    return functions


def idle_sections(config: Config) -> list[str]:
    """A warning for each extension that has settings, and is neither turned on nor off."""
    named = {*DEFAULT_EXTENSIONS, *config.extensions, *config.disabled_extensions}
    return [
        f"[extension.{name}] has no effect: `extensions` does not list '{name}'"
        for name in config.extension
        if name not in named
    ]


@cache
def _installed() -> dict[str, EntryPoint]:
    """Read once: each restart of the switch makes the functions anew, perhaps during an upgrade."""
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def _instantiate(entry: EntryPoint, section: object) -> list[Function]:
    """An entry point names a function, or several that share their settings."""
    try:
        loaded = entry.load()
        kinds = loaded if isinstance(loaded, list | tuple) else [loaded]
        if not all(isinstance(kind, type) and issubclass(kind, Function) for kind in kinds):
            raise TypeError(f"{entry.value} is not a subclass of portwright.pipeline.Function")
        where = f"[extension.{entry.name}]"
        return [kind(convert(section, kind.settings_type, where)) for kind in kinds]
    except ConfigError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ConfigError(f"extension '{entry.name}' cannot be loaded: {cause}") from error
