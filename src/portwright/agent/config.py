"""The agent's settings: flags over the environment, over a TOML file, over the defaults."""

import os
import re
import socket
from collections.abc import Iterable
from difflib import get_close_matches
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct, field

from portwright.binding import BindingSettings
from portwright.functions import FilterSettings
from portwright.model import Port, StateObject, parse_protocol
from portwright.network_types import UplinkSettings
from portwright.policy import (
    DEFAULT_SERVICES,
    PORTED,
    PolicyIndex,
    ProviderChooser,
    Service,
    parse_prefix,
)

from . import paths
from .errors import ConfigError
from .toml import line_of, read_toml

_T = TypeVar("_T")
_BRIDGE_NAME = re.compile(r"[^/\s\x00]{1,15}")
_UNKNOWN = re.compile(r"Object contains unknown field `(.*?)`")
_WRONG_WORD = re.compile(r"Invalid enum value '(.*)'")


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the settings file, in which an unknown key is an error."""


class ServiceSetting(_Section, frozen=True):
    """One infrastructure service, whose rules count as provider rules."""

    protocol: str | int
    port: Annotated[int, Meta(ge=1, le=65535)]
    addresses: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.service()

    def service(self) -> Service:
        protocol = parse_protocol(str(self.protocol), "IPv4")
        if protocol is None or protocol not in PORTED:
            raise ValueError(f"a service's protocol is tcp, udp or sctp, not {self.protocol}")
        addresses = tuple(str(parse_prefix(address)) for address in self.addresses)
        return Service(protocol, self.port, addresses)


class ProviderSettings(_Section, frozen=True):
    """The `[provider]` table: which rules a new port gets first, and how many."""

    max_flows: Annotated[int, Meta(ge=0, le=10_000)] = 256
    services: tuple[ServiceSetting, ...] | None = None

    def infrastructure(self) -> tuple[Service, ...]:
        if self.services is None:
            return DEFAULT_SERVICES
        return tuple(setting.service() for setting in self.services)

    def chooser(self) -> ProviderChooser:
        return ProviderChooser(self.infrastructure(), self.max_flows)


class PipelineSettings(_Section, frozen=True):
    """Each list in `order` names functions that must run in that order."""

    order: tuple[tuple[str, ...], ...] = ()


def listen_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    try:
        address = IPv6Address(host[1:-1]) if host[:1] + host[-1:] == "[]" else IPv4Address(host)
        if 0 < int(port) <= 65535:
            return str(address), int(port)
    except ValueError:
        pass
    raise ValueError(f"metrics_listen is like 127.0.0.1:9465 or [::1]:9465, not {text!r}")


class Config(_Section, frozen=True):
    """All of the agent's settings. `docs/configuration.md` describes each."""

    bridge: str = "br-int"
    datapath: Literal["system", "netdev", "dummy"] | None = None
    host: str = field(default_factory=socket.gethostname)
    socket: Path = Path(paths.SOCKET)
    state_dir: Path = Path(paths.STATE_DIR)
    ovs_rundir: Path = Path(paths.OVS_RUNDIR)
    deferred_rate: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    max_connections_per_port: Annotated[int, Meta(ge=0, le=0xFFFFFFFF)] | None = None
    report_up: Literal["provider", "complete"] = "provider"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"
    metrics_listen: str | None = None
    extensions: tuple[str, ...] = ()
    disabled_extensions: tuple[str, ...] = ()
    provider: ProviderSettings = ProviderSettings()
    firewall: FilterSettings = FilterSettings()
    pipeline: PipelineSettings = PipelineSettings()
    uplinks: UplinkSettings = field(default_factory=UplinkSettings)
    binding: BindingSettings = field(default_factory=BindingSettings)
    extension: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.metrics_listen is not None:
            listen_address(self.metrics_listen)
        for name in (self.bridge, *self.uplinks.bridge_mappings.values()):
            if not _BRIDGE_NAME.fullmatch(name):
                raise ValueError(
                    f"a bridge's name has 1 to 15 characters, and no space or slash: {name!r}"
                )
        if self.bridge in self.uplinks.bridge_mappings.values():
            raise ValueError(f"{self.bridge} cannot be the integration bridge and a mapped one")

    def is_local(self, port: Port) -> bool:
        return port.host_id in (None, self.host)

    def policy_index(self, objects: Iterable[StateObject] = ()) -> PolicyIndex:
        """These objects, indexed for this host's firewall."""
        return PolicyIndex(objects, security_groups=self.firewall.security_groups)


def load_config(path: Path | None = None, **flags: object) -> Config:
    """Without a `path` it reads the default file, if there is one. A flag of `None` is not set."""
    if path is None and paths.CONFIG_FILE.exists():
        path = paths.CONFIG_FILE
    values = read_toml(path) if path else {}
    convert(values, Config, path or "the defaults")
    for name, variable in paths.VARIABLES.items():
        if os.environ.get(variable):
            values[name] = os.environ[variable]
    values |= {name: value for name, value in flags.items() if value is not None}
    return convert(values, Config, "the command line")


def convert(values: object, kind: type[_T], where: str | Path) -> _T:
    """Checks settings against their type, or raises `ConfigError` with `where` in front."""
    try:
        return msgspec.convert(values, kind, dec_hook=_path)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).partition(" - at `$.")
        key = key.rstrip("`")
        name = key.rpartition(".")[2].partition("[")[0]
        if unknown := _UNKNOWN.match(cause):
            name = unknown[1]
            cause = f"unknown setting '{unknown[1]}'"
            for near in get_close_matches(unknown[1], _setting_names(kind), 1):
                cause += f"; did you mean '{near}'?"
        elif (wrong := _WRONG_WORD.match(cause)) and wrong[1] != wrong[1].lower():
            cause += "; write it in lower case"
        elif re.match("Expected `(int|float|bool).*got `str`", cause):
            cause += "; write it without quotes"
        if isinstance(where, Path) and name and (line := line_of(where, name)):
            cause += f" (at line {line})"
        raise ConfigError(": ".join(filter(None, (str(where), key, cause)))) from None


def _path(kind: type, value: object) -> Path:
    if kind is not Path or not isinstance(value, str | Path) or not value:
        raise ValueError("Expected a path")
    return Path(value)


def _setting_names(kind: object) -> list[str]:
    """The names in a section and in those within it."""
    if not (isinstance(kind, type) and issubclass(kind, Struct)):
        return [name for inner in get_args(kind) for name in _setting_names(inner)]
    return [
        n for f in msgspec.structs.fields(kind) for n in (f.encode_name, *_setting_names(f.type))
    ]
