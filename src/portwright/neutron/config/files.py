"""Reads the stock agent's files and flags, with the same library as it does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from oslo_config import cfg
from oslo_log import log as oslo_log

from portwright.agent import paths
from portwright.agent.config import Config, load_config
from portwright.agent.errors import ConfigError
from portwright.agent.toml import read_toml
from portwright.neutron.adapter.registry import Adapters, installed_adapters

from . import broker
from .options import OPTIONS, Key
from .redact import without_credentials
from .stock import Settings, Stock

_WRONG_VALUE = re.compile(r"Value for option (\S+) .*? is not valid: (.*)")
_STATE_PATH = cfg.StrOpt("state_path", default="/var/lib/neutron", help="What $state_path means.")
# Flags that the stock agent takes, and that `preflight` lists as having no effect.
_MOOT_FLAGS = ("log_config_append", "log_date_format")


@dataclass(frozen=True, slots=True)
class Setup:
    """All that the files and flags say. oslo.messaging reads its own settings from `oslo`."""

    config: Config
    settings: Settings
    unsupported: list[str]
    oslo: Any
    stock: Stock
    adapters: Adapters


def read_setup(arguments: Sequence[str]) -> Setup:
    """`arguments` are the stock agent's flags."""
    stock = read_stock(arguments)
    named = stock["portwright", "config_file"]
    path = Path(named) if named else paths.CONFIG_FILE
    own = read_toml(path) if named or path.exists() else {}
    base = load_config(path if named else None)
    adapters = Adapters(installed_adapters(base.disabled_extensions), stock)
    for adapter in adapters.enabled.values():
        stock.claim(adapter.options, filter(None, [adapter.extension]), adapter.overrides)
    config = adapters.configure(stock.config(base, own))
    try:
        unsupported = stock.unsupported() + broker.obstacles(cfg.CONF)
    except cfg.Error as error:
        raise ConfigError(_explain(error)) from None
    settings = replace(
        stock.settings(),
        feature_bridges=adapters.bridge_prefixes,
        extension_bridges=tuple(adapters.stock_bridges),
        reset_on_adoption=tuple(adapters.reset_on_adoption),
    )
    return Setup(config, settings, unsupported, cfg.CONF, stock, adapters)


def read_stock(arguments: Sequence[str]) -> Stock:
    """Fills oslo's global configuration. A private one will not do: oslo.messaging's queue manager
    takes its `lock_path` from the global one, whichever it is given."""
    oslo = cfg.CONF
    oslo.reset()
    oslo_log.register_options(oslo)
    oslo.register_cli_opt(_STATE_PATH)
    broker.register_options(oslo)
    for (section, _), option in OPTIONS.items():
        if option.opt is not None:
            oslo.register_opt(option.opt, group=None if section == "DEFAULT" else section)
    try:
        oslo(list(arguments), project="neutron", version=f"%(prog)s {version('portwright')}")
        written = _written(oslo)
    except cfg.ConfigFileParseError as error:
        # Its message quotes the line, which may hold a password.
        place = str(error).partition(", ")[0]
        raise ConfigError(f"{without_credentials(place)}: not a section or a setting") from None
    except (cfg.Error, OSError, UnicodeError) as error:
        raise ConfigError(_explain(error)) from None
    written |= {
        ("DEFAULT", name): oslo[name]
        for name in _MOOT_FLAGS
        if (origin := oslo.get_location(name)) and origin.location == cfg.Locations.command_line
    }
    values = {key: _value(oslo, key, written) for key, option in OPTIONS.items() if option.opt}
    values |= {("DEFAULT", name): oslo[name] for name in ("debug", "use_json")}
    return Stock(values, written)


def _written(oslo: cfg.ConfigOpts) -> dict[Key, str]:
    """oslo tells only of the settings that are registered with it, so this reads the rest."""
    files = [Path(name).expanduser() for name in oslo.config_file]
    files += (file for folder in oslo.config_dirs for file in sorted(Path(folder).glob("*.conf")))
    written: dict[Key, str] = {}
    for file in files:
        sections: dict[str, dict[str, list[str]]] = {}
        cfg.ConfigParser(str(file), sections).parse()
        for section, settings in sections.items():
            group = section if section == "DEFAULT" else section.lower()
            written |= {(group, name): texts[-1] for name, texts in settings.items()}
    return written


def _value(oslo: cfg.ConfigOpts, key: Key, written: dict[Key, str]) -> Any:
    (section, name), opt = key, OPTIONS[key].opt
    if opt is not None and written.get(key) == "":
        return opt.default
    try:
        return (oslo if section == "DEFAULT" else oslo[section])[name]
    except cfg.Error as error:
        raise ConfigError(f"[{section}] {_explain(error, name)}") from None


def _explain(error: Exception, name: str = "") -> str:
    """oslo's message, without the Python objects that it prints."""
    cause = without_credentials(str(error))
    if wrong := _WRONG_VALUE.match(cause):
        return "{}: {}".format(*wrong.groups())
    if isinstance(error, cfg.NoSuchOptError):
        cause = f"${error.opt_name} names no known setting; write $$ for a dollar sign"
    return f"{name}: {cause}" if name else cause
