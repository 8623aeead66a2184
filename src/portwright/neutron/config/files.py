"""Reads the stock agent's files as it does, and the operator's policy files beside them."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from portwright.agent import paths
from portwright.agent.config import Config, load_config
from portwright.agent.errors import AgentError, ConfigError
from portwright.agent.toml import read_toml
from portwright.model import (
    AddressGroup,
    InvalidState,
    Problem,
    SecurityGroup,
    StateObject,
    key_of,
    read_documents,
)

from .redact import without_credentials
from .stock import KEYS, Settings, Stock

_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True, slots=True)
class Setup:
    """`oslo` is the parsed configuration, from which oslo.messaging takes its own settings."""

    config: Config
    settings: Settings
    unsupported: list[str]
    oslo: Any


def read_setup(arguments: Sequence[str]) -> Setup:
    """`arguments` are the stock agent's: `--config-file`, `--config-dir` and `--log-file`."""
    # Their warnings, as they are imported, are for their own developers.
    warnings.filterwarnings("ignore", module=r"dns|eventlet|oslo_")
    try:
        from oslo_config import cfg
    except ImportError:
        raise AgentError("this needs OpenStack's libraries: install portwright[neutron]") from None
    oslo = cfg.ConfigOpts()
    oslo.register_cli_opt(cfg.StrOpt("log-file", help="Log there as well as to standard error."))
    for section, key in KEYS:
        oslo.register_opt(cfg.StrOpt(key), group=None if section == "DEFAULT" else section)
    try:
        oslo(list(arguments), project="neutron")
        found = {(s, key): (oslo if s == "DEFAULT" else oslo[s])[key] for s, key in KEYS}
    except cfg.ConfigFileParseError as error:
        # Its message quotes the line, which may hold a password.
        place = str(error).partition(", ")[0]
        raise ConfigError(f"{without_credentials(place)}: not a section or a setting") from None
    except (cfg.Error, OSError, UnicodeError) as error:
        raise ConfigError(without_credentials(str(error))) from None
    stock = Stock({key: value for key, value in found.items() if value is not None})
    named = stock.text("portwright", "config_file")
    path = Path(named) if named else paths.CONFIG_FILE
    own = read_toml(path) if named or path.exists() else {}
    config = stock.config(load_config(path if named else None), own)
    return Setup(config, stock.settings(), stock.unsupported(), oslo)


def read_policy(paths: Iterable[Path]) -> tuple[StateObject, ...]:
    """The operator's groups. A folder stands for the state files in it. Raises `InvalidState`."""
    try:
        files = [file for path in paths for file in _expand(path)]
        objects = read_documents([(str(file), file.read_bytes()) for file in files]).objects
    except OSError as error:
        raise InvalidState([Problem(f"cannot read {error.filename}: {error.strerror}")]) from None
    defined = set(map(key_of, objects))
    problems = [
        Problem(cause, *key_of(value))
        for value in objects
        if (cause := _objection(value, defined)) is not None
    ]
    if problems:
        raise InvalidState(problems)
    return objects


def _expand(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(p for p in path.iterdir() if p.suffix in _SUFFIXES and p.name[0] != ".")


def _objection(value: StateObject, defined: set[Any]) -> str | None:
    """A deny must not depend on the server, which could otherwise lift it by being away."""
    if isinstance(value, AddressGroup):
        return None
    if not isinstance(value, SecurityGroup):
        return "comes from Neutron; a policy file holds only security groups and address groups"
    if value.apply_to is None:
        return "needs apply_to, since no port of Neutron's can list it"
    for rule in value.rules:
        if rule.remote_group_id is not None:
            return "cannot use remote_group_id in a policy file; use an address group"
        remote = rule.remote_address_group_id
        if remote is not None and ("address_groups", remote) not in defined:
            return f"names address group '{remote}', which no policy file defines"
    return None
