"""Taking a host from the stock agent, and giving it back.

Either can be cut short and done again. At no step is a port both open and unfiltered.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing

from portwright import openflow
from portwright.agent.config import Config
from portwright.agent.errors import AgentError
from portwright.agent.state.store import FILE_NAME, Store
from portwright.agent.switch.uplink_ports import TUNNEL_PORT, patch_name
from portwright.model import State
from portwright.neutron.config.stock import Settings
from portwright.openflow import Connection, Message, ProtocolError, Rejected, Term, fields
from portwright.ovsdb import Database, Interface
from portwright.ovsdb.notation import EMPTY, mutate, named, select, update

from . import iptables
from .host import database_of, stock_agent_runs, survey

log = logging.getLogger(__name__)

_DEAD_VLAN = 4095
_HIGHEST_PRIORITY = 0xFFFF
# Neither ours nor the stock agent's, so whichever starts next takes these flows for stale ones.
_GATE_COOKIE = int.from_bytes(b"released")


async def retire_stock(config: Config, settings: Settings) -> None:
    """Call it once our flows are in. Until the tunnel bridge goes, its ports, which each name one
    peer, take the packets that ours should get."""
    async with database_of(config) as database:
        if await _delete_bridge(database, settings.tunnel_bridge):
            await database.delete_port(settings.tunnel_patch)
            log.info("removed the tunnel bridge %s", settings.tunnel_bridge)
        if settings.qos:
            await _lift_rate_limits(database, (await survey(config)).interfaces)
    try:
        if await asyncio.to_thread(iptables.remove):
            log.info("removed the stock agent's iptables rules")
    except AgentError as error:
        # Without hybrid ports the agent may run unprivileged, and so be unable even to look.
        (log.error if settings.hybrid else log.debug)(
            "hybrid iptables rules may be left: %s", error
        )


def objections(settings: Settings, state: State, interfaces: Iterable[Interface]) -> list[str]:
    """Which ports the stock agent, on these settings, would leave unfiltered, and why."""
    found = []
    if settings.policy_files:
        found.append(
            "the stock agent would not enforce the groups in policy_files; "
            "remove that setting to say that you can do without them"
        )
    for interface in interfaces:
        port = state.ports.get(interface.iface_id or "")
        if port is not None and (port.trusted or not port.port_security_enabled):
            continue
        name = f"port {interface.iface_id} ({interface.name})"
        if not settings.filters:
            found.append(f"{name} would have no firewall; set firewall_driver = openvswitch")
        elif settings.hybrid and not interface.name.startswith("qvo"):
            found.append(
                f"{name} has no Linux bridge, so iptables_hybrid cannot filter it; "
                "set firewall_driver = openvswitch"
            )
    return found + [
        f"port {port.id} is attached by the VIF edge {edge}, which the stock agent cannot do"
        for port in state.ports.values()
        if (edge := port.vif_details.get("vif_edge"))
    ]


async def release(config: Config, settings: Settings) -> list[str]:
    """Closes the bridge with a flow that the stock agent removes once its own filters are in.

    If there are `objections`, it returns them and changes nothing.
    """
    if stock_agent_runs(settings):
        raise AgentError("neutron-openvswitch-agent is already running; nothing was changed")
    async with database_of(config) as database:
        if not await database.lock(config.bridge):
            raise AgentError("Portwright's agent is still running; stop it first")
        found = await survey(config)
        with closing(Store(config.state_dir)) as store:
            state = State(store.load().objects)
            if reasons := objections(settings, state, found.interfaces):
                return reasons
            await _close_bridges(database, config)
            await database.delete_port(TUNNEL_PORT)
            await _park_untagged(database, found.interfaces)
            # It would be out of date by the next adoption.
            for path in config.state_dir.glob(f"{FILE_NAME}*"):
                path.unlink()
    return []


async def _close_bridges(database: Database, config: Config) -> None:
    for bridge in config.uplinks.bridge_mappings.values():
        # Until the stock agent has cleaned this bridge, our flow would put local VLANs on the wire.
        if (ofport := await database.ofport(patch_name("phy-", bridge))) is not None:
            async with _connection(config, bridge) as connection:
                await connection.commit([_gate(fields.IN_PORT.eq(ofport))])
    async with _connection(config, config.bridge) as connection:
        groups = map(openflow.delete_group, await connection.dump_groups())
        await connection.commit([openflow.delete_flows(), *groups, _gate()])
        await connection.send(list(map(openflow.delete_meter, await connection.dump_meters())))


def _gate(*terms: Term) -> Message:
    key = openflow.flow_key(0, _HIGHEST_PRIORITY, openflow.encode_match(terms))
    return openflow.add_flow(key, _GATE_COOKIE, b"")


@asynccontextmanager
async def _connection(config: Config, bridge: str) -> AsyncIterator[Connection]:
    try:
        with closing(await Connection.open(config.ovs_rundir / f"{bridge}.mgmt")) as connection:
            yield connection
    except (OSError, ProtocolError, Rejected) as error:
        raise AgentError(f"cannot change bridge {bridge}: {error}") from None


async def _park_untagged(database: Database, interfaces: Iterable[Interface]) -> None:
    """To the stock agent's flows, a port without a tag is a trunk to every network."""
    untagged = ([*named(interface.name), ["tag", "==", EMPTY]] for interface in interfaces)
    await database.transact(*(update("Port", where, {"tag": _DEAD_VLAN}) for where in untagged))


async def _delete_bridge(database: Database, name: str) -> bool:
    (result,) = await database.transact(select("Bridge", named(name), "_uuid"))
    for row in result["rows"]:
        await database.transact(mutate("Open_vSwitch", [], ["bridges", "delete", row["_uuid"]]))
    return bool(result["rows"])


async def _lift_rate_limits(database: Database, interfaces: Iterable[Interface]) -> None:
    """The stock agent's limits are in the database, where a change of policy would not reach."""
    unlimited = {"ingress_policing_rate": 0, "ingress_policing_burst": 0}
    changes = (("Interface", unlimited), ("Port", {"qos": EMPTY}))
    await database.transact(
        *(update(table, named(i.name), row) for i in interfaces for table, row in changes)
    )
