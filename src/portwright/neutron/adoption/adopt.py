"""Taking a host from the stock agent.

The engine swaps the flows. Before that, this checks the host and keeps its own network up; after
it, this removes what the stock agent has left. An adoption can be cut short at any step: a mark on
the bridge has the next start finish it.
"""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from portwright import openflow
from portwright.agent.config import Config
from portwright.agent.errors import AgentError
from portwright.agent.switch.queues import remove_queues
from portwright.agent.switch.uplink_ports import patch_name
from portwright.neutron.config.stock import Settings
from portwright.openflow import actions, fields
from portwright.ovsdb import Database, Interface
from portwright.ovsdb.notation import as_map, as_set, mutate, named, select, update

from . import iptables
from .host import (
    PROVISIONAL_COOKIE,
    Owner,
    Survey,
    bridge_of,
    database_of,
    gate,
    owner_of_flows,
    stock_agent_runs,
    survey,
)

log = logging.getLogger(__name__)

_MARK = "portwright-adopting"
_LOOK_EVERY = 1.0
# The types with which the stock agent marks its QoS and Queue rows.
_STOCK_QUEUES = "minimum_bandwidth", "bandwidth_limit"


async def check_host(config: Config, settings: Settings, found: Survey) -> Owner:
    """Raises `AgentError` if the agent must not take this host. Says whose flows it has."""
    if stock_agent_runs(settings):
        address = "{}:{}".format(*settings.stock_listener)
        raise AgentError(f"neutron-openvswitch-agent still listens at {address}; stop it first")
    owner = await owner_of_flows(config, found)
    if owner == "another" and (obstacles := found.obstacles(config, settings)):
        raise AgentError("\n".join(obstacles))
    return owner


async def mark_adoption(
    config: Config, settings: Settings, found: Survey, owner: Owner, *, has_state: bool
) -> None:
    """Notes on the bridge that the stock agent was the last to run it, if it was.

    After a reboot there are no flows to tell by, but the stock agent's patch port is still there,
    or else we have no stored state.
    """
    stock_was_last = settings.tunnel_patch in found.others or not has_state
    if owner == "another" or (owner == "nobody" and stock_was_last):
        marking = ["external_ids", "insert", as_map({_MARK: "true"})]
        async with database_of(config) as database:
            await database.transact(mutate("Bridge", named(config.bridge), marking))


async def keep_host_reachable(config: Config) -> None:
    """Runs while the agent waits for Neutron, which the host may reach over a mapped bridge.

    The stock agent leaves those bridges in secure mode, so after a reboot they pass nothing.
    """
    while True:
        for bridge in config.uplinks.bridge_mappings.values():
            with suppress(AgentError):
                await _open_if_empty(config, bridge)
        await asyncio.sleep(_LOOK_EVERY)


async def _open_if_empty(config: Config, bridge: str) -> None:
    async with database_of(config) as database:
        await database.allow_openflow(bridge)
        patch = await database.ofport(patch_name("phy-", bridge))
    async with bridge_of(config, bridge) as connection:
        if await connection.dump_flows():
            return
        key, normal = openflow.flow_key(0, 0, b""), openflow.encode_instructions([actions.NORMAL])
        flows = [openflow.add_flow(key, PROVISIONAL_COOKIE, normal)]
        if patch is not None:
            # The integration bridge is not ours yet, and could put its local VLANs on the wire.
            flows.append(gate(fields.IN_PORT.eq(patch)))
        await connection.commit(flows)
    log.info("bridge %s had no flows, and now carries the host's own traffic", bridge)


async def retire_stock(config: Config, settings: Settings) -> None:
    """Call it at each start, once our flows are in."""
    found = await survey(config)
    async with database_of(config) as database:
        (result,) = await database.transact(select("Bridge", named(config.bridge), "external_ids"))
        if any(_MARK in dict(row["external_ids"][1]) for row in result["rows"]):
            for bridge, patch in settings.stock_bridges.items():
                # A bridge of that name that is not patched to ours is someone else's.
                if patch in found.others:
                    await _remove_bridge(database, bridge, patch)
                    kind = "tunnel" if bridge == settings.tunnel_bridge else "extension's"
                    log.info("removed the %s bridge %s", kind, bridge)
            await _reset_columns(database, settings, found.interfaces)
            for rule in _STOCK_QUEUES:
                await remove_queues(database, {"_type": rule}, {"type": rule})
            unmarking = ["external_ids", "delete", as_set([_MARK])]
            await database.transact(mutate("Bridge", named(config.bridge), unmarking))
    hybrid = found.is_hybrid(settings)
    try:
        if await asyncio.to_thread(iptables.take_over, accept=hybrid):
            log.info("removed the stock agent's iptables rules")
    except AgentError as error:
        # Without hybrid ports the agent may run unprivileged, and so be unable even to look.
        (log.error if hybrid else log.debug)("iptables may still block hybrid ports: %s", error)


async def _remove_bridge(database: Database, bridge: str, patch: str) -> None:
    """Until it goes, its tunnels, which each name one peer, take packets that ours should get."""
    (result,) = await database.transact(select("Bridge", named(bridge), "_uuid"))
    for row in result["rows"]:
        await database.transact(mutate("Open_vSwitch", [], ["bridges", "delete", row["_uuid"]]))
    await database.delete_port(patch)


async def _reset_columns(
    database: Database, settings: Settings, interfaces: Iterable[Interface]
) -> None:
    """Undoes what the stock agent's extensions wrote into the ports' rows, as features ask."""
    changes = settings.reset_on_adoption
    await database.transact(
        *(update(table, named(i.name), dict(row)) for i in interfaces for table, row in changes)
    )
