"""Looks at this host's switch, before the engine may."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from typing import Literal, TypeAlias

from portwright import openflow
from portwright.agent.config import Config
from portwright.agent.dataplane.features import OWNER
from portwright.agent.errors import AgentError
from portwright.agent.retry import retry
from portwright.agent.switch.requirements import too_old, why_unusable
from portwright.agent.switch.uplink_ports import patch_name, tunnel_names
from portwright.model import Port
from portwright.neutron.config.stock import Settings
from portwright.openflow import Connection, Message, ProtocolError, Rejected, Term
from portwright.ovsdb import Bridge, Database, Interface, OvsdbError, appctl
from portwright.ovsdb.notation import members, select
from portwright.pipeline.manager.layout import COOKIE_PREFIX, COOKIE_PREFIX_MASK

from . import iptables

Owner: TypeAlias = Literal["nobody", "us", "another"]

# Neither ours nor the stock agent's, so whichever starts next takes these flows for stale ones.
PROVISIONAL_COOKIE = int.from_bytes(b"released")
_HIGHEST_PRIORITY = 0xFFFF
_ATTEMPTS_WHEN_FORBIDDEN = 12


@dataclass(frozen=True, slots=True)
class Survey:
    """The switch, as it was found.

    `interfaces` are those of the integration bridge that belong to a port, and `others` are the
    names of the rest. Of those, `of_features` are the ones that a feature made, such as a tap
    mirror's tunnel. `version` is empty if ovs-vswitchd does not answer, and `forbidden` says why
    if that is for want of permission.
    """

    bridges: Mapping[str, Bridge]
    interfaces: tuple[Interface, ...]
    others: frozenset[str]
    of_features: frozenset[str]
    capabilities: dict[str, list[str]]
    other_config: Mapping[str, str]
    version: str
    forbidden: str | None

    def is_hybrid(self, settings: Settings) -> bool:
        """Whether any port has a Linux bridge, or the next will."""
        return settings.hybrid or any(map(has_linux_bridge, self.interfaces))

    def strangers(self, config: Config, settings: Settings) -> list[str]:
        """The interfaces that neither a port nor an agent accounts for."""
        patches = (patch_name("int-", name) for name in config.uplinks.bridge_mappings.values())
        stock = settings.stock_bridges.values()
        ours = config.bridge, *tunnel_names(), *patches, *self.of_features
        return sorted(self.others.difference(stock, ours))

    def obstacles(self, config: Config, settings: Settings) -> list[str]:
        """Why the agent cannot take this switch over."""
        found = [
            f"bridge {name} carries a trunk, but the trunk feature is off"
            for name in self.bridges
            if name.startswith("tbr-") and not name.startswith(settings.feature_bridges)
        ]
        mapped = config.uplinks.bridge_mappings.values()
        found += (
            f"bridge {name} is mapped, but does not exist"
            for name in mapped
            if name not in self.bridges
        )
        for name in self.bridges.keys() & {config.bridge, *mapped}:
            if (actual := self.bridges[name].datapath_type) != config.datapath:
                found.append(f"bridge {name} has datapath type {actual}, not {config.datapath}")
        found += filter(None, (self.forbidden, too_old(self.version)))
        return found + (iptables.obstacles() if settings.hybrid else [])


def has_linux_bridge(interface: Interface, port: Port | None = None) -> bool:
    """A trunk's parent has its Linux bridge beyond a patch port, so its binding has to tell."""
    if port is None or interface.type != "patch":
        # Nova gives this name to the switch's end of a hybrid port's veth pair.
        return interface.name.startswith("qvo")
    is_guests = port.device_owner.startswith("compute:")
    return is_guests and bool(port.vif_details.get("ovs_hybrid_plug"))


def gate(*terms: Term) -> Message:
    """A flow that drops what it matches, until the next agent has replaced the bridge's flows."""
    key = openflow.flow_key(0, _HIGHEST_PRIORITY, openflow.encode_match(terms))
    return openflow.add_flow(key, PROVISIONAL_COOKIE, b"")


@asynccontextmanager
async def database_of(config: Config) -> AsyncIterator[Database]:
    path = config.ovs_rundir / "db.sock"
    try:
        database = await Database.open(path)
    except OSError as error:
        raise AgentError(why_unusable(path, error)) from None
    try:
        yield database
    except (OvsdbError, ConnectionError) as error:
        raise AgentError(f"Open vSwitch's database at {path}: {error}") from None
    finally:
        database.close()


@asynccontextmanager
async def bridge_of(config: Config, bridge: str) -> AsyncIterator[Connection]:
    path = config.ovs_rundir / f"{bridge}.mgmt"
    # The switch makes this socket anew when the bridge's protocols or controllers change, and a
    # user other than root is given access to it a moment later.
    refused: list[BaseException] = []

    def note(error: BaseException) -> None:
        refused.append(error)
        if len(refused) == _ATTEMPTS_WHEN_FORBIDDEN:
            raise error

    opening = retry(
        lambda: Connection.open(path), (PermissionError,), pauses=(0.02, 0.5), on_failure=note
    )
    try:
        with closing(await opening) as connection:
            yield connection
    except OSError as error:
        raise AgentError(why_unusable(path, error)) from None
    except (ProtocolError, Rejected) as error:
        raise AgentError(f"cannot use bridge {bridge}: {error}") from None


async def survey(config: Config) -> Survey:
    seen: dict[str, Interface | None] = {}
    columns = ("datapath_types", "iface_types")
    async with database_of(config) as database:
        await database.watch(config.bridge, seen.update)
        (result,) = await database.transact(select("Open_vSwitch", [], "other_config", *columns))
        bridges = await database.bridges()
    version, forbidden = "", None
    try:
        version = await asyncio.wait_for(appctl(config.ovs_rundir, "version"), 10)
    except PermissionError as error:
        forbidden = why_unusable(config.ovs_rundir / "ovs-vswitchd.*.ctl", error)
    except (OvsdbError, TimeoutError):
        pass  # The engine waits for a switch that is still starting.
    others = [i for i in seen.values() if i and i.iface_id is None]
    return Survey(
        bridges,
        interfaces=tuple(i for i in seen.values() if i and i.iface_id is not None),
        others=frozenset(i.name for i in others),
        of_features=frozenset(i.name for i in others if OWNER in i.external_ids),
        capabilities={key: members(row[key]) for row in result["rows"] for key in columns},
        other_config={k: v for row in result["rows"] for k, v in row["other_config"][1]},
        version=version,
        forbidden=forbidden,
    )


async def owner_of_flows(config: Config, found: Survey) -> Owner:
    """Whose flows the integration bridge has. If any are ours, it is us."""
    if config.bridge not in found.bridges:
        return "nobody"
    async with database_of(config) as database:
        await database.allow_openflow(config.bridge)
        try:
            await asyncio.wait_for(database.settle(), 60)
        except TimeoutError as error:
            raise AgentError(why_unusable(config.ovs_rundir, error)) from None
    async with bridge_of(config, config.bridge) as connection:
        cookies = {flow.cookie & COOKIE_PREFIX_MASK for flow in await connection.dump_flows(0)}
    return "us" if COOKIE_PREFIX in cookies else "another" if cookies else "nobody"


def stock_agent_runs(settings: Settings) -> bool:
    """It listens for the switch's OpenFlow connection for as long as it does."""
    address = settings.stock_listener
    with socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(address)
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False


class DeviceWatch:
    """Tells which ports have an interface, working or not. Unlike the engine's own watch, this one
    can start before the bridge is ours."""

    def __init__(self, config: Config, on_change: Callable[[Mapping[str, bool]], None]) -> None:
        self._config = config
        self._on_change = on_change
        self._ids: dict[str, str] = {}
        self._unconfirmed: dict[str, None] = {}

    async def run(self) -> None:
        await retry(self._watch, (AgentError,), pauses=(0.1, 0.4), on_failure=lambda _: None)

    async def _watch(self) -> None:
        self._unconfirmed = dict.fromkeys(self._ids)
        async with database_of(self._config) as database:
            await database.watch(self._config.bridge, self._update)
            await asyncio.shield(database.closed)
            raise ConnectionError("the connection was lost")

    def _update(self, changes: Mapping[str, Interface | None]) -> None:
        changes, self._unconfirmed, ids = {**self._unconfirmed, **changes}, {}, self._ids
        touched = {ids.pop(name) for name in changes if name in ids}
        ids.update((name, i.iface_id) for name, i in changes.items() if i and i.iface_id)
        touched.update(ids[name] for name in changes if name in ids)
        if touched:
            present = set(ids.values())
            self._on_change({id_: id_ in present for id_ in touched})
