"""Looks at this host's switch, before the engine may."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass

from portwright.agent.config import Config
from portwright.agent.errors import AgentError
from portwright.agent.switch.connection import HOW_TO_START
from portwright.agent.switch.uplink_ports import TUNNEL_PORT, patch_name
from portwright.neutron.config.stock import Settings
from portwright.openflow import Connection, ProtocolError
from portwright.ovsdb import Bridge, Database, Interface, OvsdbError
from portwright.ovsdb.notation import members, select
from portwright.pipeline.manager.layout import COOKIE_PREFIX, COOKIE_PREFIX_MASK

_RETRY = 0.2


@dataclass(frozen=True, slots=True)
class Survey:
    """`interfaces` are those of the integration bridge that belong to a port; `others` are
    the names of the rest."""

    bridges: Mapping[str, Bridge]
    interfaces: tuple[Interface, ...]
    others: frozenset[str]
    capabilities: dict[str, list[str]]

    def strangers(self, config: Config, settings: Settings) -> list[str]:
        """The interfaces that neither a port nor an agent accounts for."""
        patches = (patch_name("int-", name) for name in config.uplinks.bridge_mappings.values())
        return sorted(self.others - {config.bridge, settings.tunnel_patch, TUNNEL_PORT, *patches})

    def obstacles(self, config: Config) -> list[str]:
        """Why the agent cannot take this switch over."""
        found = [
            f"bridge {name} carries a trunk, and Portwright does not implement trunks"
            for name in self.bridges
            if name.startswith("tbr-")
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
        return found


@asynccontextmanager
async def database_of(config: Config) -> AsyncIterator[Database]:
    path = config.ovs_rundir / "db.sock"
    try:
        database = await Database.open(path)
    except OSError as error:
        cause = f"Open vSwitch does not answer at {path}: {error.strerror}. {HOW_TO_START}"
        raise AgentError(cause) from None
    try:
        yield database
    except (OvsdbError, ConnectionError) as error:
        raise AgentError(f"Open vSwitch's database at {path}: {error}") from None
    finally:
        database.close()


async def survey(config: Config) -> Survey:
    seen: dict[str, Interface | None] = {}
    columns = ("datapath_types", "iface_types")
    async with database_of(config) as database:
        await database.watch(config.bridge, seen.update)
        (result,) = await database.transact(select("Open_vSwitch", [], *columns))
        capabilities = {key: members(row[key]) for row in result["rows"] for key in columns}
        interfaces = tuple(i for i in seen.values() if i and i.iface_id is not None)
        others = frozenset(name for name, i in seen.items() if i and i.iface_id is None)
        return Survey(await database.bridges(), interfaces, others, capabilities)


async def carries_anothers_flows(config: Config, found: Survey) -> bool:
    """Whether the integration bridge has flows, none of which are ours."""
    if config.bridge not in found.bridges:
        return False
    try:
        async with database_of(config) as database:
            await database.allow_openflow(config.bridge)
            await asyncio.wait_for(database.settle(), 60)
        path = config.ovs_rundir / f"{config.bridge}.mgmt"
        with closing(await Connection.open(path)) as connection:
            cookies = {flow.cookie & COOKIE_PREFIX_MASK for flow in await connection.dump_flows(0)}
    except (OSError, ProtocolError) as error:
        raise AgentError(f"cannot read bridge {config.bridge}: {error}. {HOW_TO_START}") from None
    return bool(cookies) and COOKIE_PREFIX not in cookies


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
        while True:
            self._unconfirmed = dict.fromkeys(self._ids)
            with suppress(AgentError):
                async with database_of(self._config) as database:
                    await database.watch(self._config.bridge, self._update)
                    await asyncio.shield(database.closed)
            await asyncio.sleep(_RETRY)

    def _update(self, changes: Mapping[str, Interface | None]) -> None:
        changes, self._unconfirmed, ids = {**self._unconfirmed, **changes}, {}, self._ids
        touched = {ids.pop(name) for name in changes if name in ids}
        ids.update((name, i.iface_id) for name, i in changes.items() if i and i.iface_id)
        touched.update(ids[name] for name in changes if name in ids)
        if touched:
            present = set(ids.values())
            self._on_change({id_: id_ in present for id_ in touched})
