"""Giving a host back to the stock agent.

It can be cut short and done again. At no step is a port both open and unfiltered, unless the stock
agent never filters that port.
"""

import asyncio
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field

from portwright import openflow
from portwright.agent.config import Config
from portwright.agent.errors import AgentError
from portwright.agent.state.store import FILE_NAME, Store
from portwright.agent.switch.queues import remove_own_queues
from portwright.agent.switch.uplink_ports import patch_name, tunnel_names
from portwright.model import State
from portwright.neutron.config.stock import Settings
from portwright.openflow import fields
from portwright.ovsdb import Database, Interface
from portwright.ovsdb.notation import EMPTY, insert, inserted, named, update

from . import iptables
from .host import bridge_of, database_of, gate, has_linux_bridge, stock_agent_runs, survey

_DEAD_VLAN = 4095


@dataclass(slots=True)
class ReleaseCheck:
    """What the stock agent would leave unfiltered. Any of the `objections` stops a release."""

    objections: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def judge(settings: Settings, state: State, interfaces: Iterable[Interface]) -> ReleaseCheck:
    check = ReleaseCheck()
    if settings.policy_files:
        check.objections.append(
            "the stock agent would not enforce the groups in policy_files; "
            "remove that setting to say that you can do without them"
        )
    # On a host that ran with no firewall, no stored port has a group, and there is nothing to lose.
    had_firewall = any(port.security_groups for port in state.ports.values())
    for interface in interfaces:
        port = state.ports.get(interface.iface_id or "")
        if port is not None and (port.trusted or not port.port_security_enabled):
            continue
        name = f"port {interface.iface_id} ({interface.name})"
        if not settings.filters and had_firewall:
            check.objections.append(
                f"{name} would have no firewall; set firewall_driver = openvswitch"
            )
        elif settings.filters and settings.hybrid and not has_linux_bridge(interface, port):
            cause = f"{name} has no Linux bridge, so iptables_hybrid cannot filter it"
            # A service's port, such as Octavia's o-hm0, had none under the stock agent either.
            if port and port.device_owner and not port.device_owner.startswith("compute:"):
                check.warnings.append(f"{cause}, as before the adoption")
            else:
                check.objections.append(f"{cause}; set firewall_driver = openvswitch")
    check.objections += (
        f"port {port.id} is attached by the VIF edge {edge}, which the stock agent lacks"
        for port in state.ports.values()
        if (edge := port.vif_details.get("vif_edge"))
    )
    return check


async def release(config: Config, settings: Settings) -> ReleaseCheck:
    """Closes the bridge with a flow that the stock agent removes once its own filters are in.

    If the check has objections, it changes nothing.
    """
    if stock_agent_runs(settings):
        raise AgentError("neutron-openvswitch-agent is already running; nothing was changed")
    async with database_of(config) as database:
        if not await database.lock(config.bridge):
            raise AgentError("Portwright's agent is still running; stop it first")
        found = await survey(config)
        with closing(Store(config.state_dir)) as store:
            check = judge(settings, State(store.load().objects), found.interfaces)
            if settings.hybrid:
                check.objections += iptables.obstacles()
            if check.objections:
                return check
            await _name_stock_controller(database, config, settings)
            await _close_bridges(database, config)
            # The stock agent would take any of these for a trunk to every network.
            for name in (*tunnel_names(), *found.of_features):
                await database.delete_port(name)
            await remove_own_queues(database, config.bridge)
            await _park_untagged(database, found.interfaces)
            # With another firewall, the stock agent would put nothing in the place of our rules.
            if settings.hybrid:
                await asyncio.to_thread(iptables.take_over, accept=False)
            # It would be out of date by the next adoption.
            for path in config.state_dir.glob(f"{FILE_NAME}*"):
                path.unlink()
    return check


async def _name_stock_controller(database: Database, config: Config, settings: Settings) -> None:
    """The switch empties a bridge when it gets its first controller. That must happen now, and not
    when the stock agent starts, or the flow that closes the bridge would go with the rest."""
    address, port = settings.stock_listener
    target = f"tcp:[{address}]:{port}" if ":" in address else f"tcp:{address}:{port}"
    without = [*named(config.bridge), ["controller", "==", EMPTY]]
    await database.transact(
        insert("Controller", "stock", {"target": target, "connection_mode": "out-of-band"}),
        update("Bridge", without, {"controller": inserted("stock")}),
    )
    await database.settle()


async def _close_bridges(database: Database, config: Config) -> None:
    for bridge in config.uplinks.bridge_mappings.values():
        # Until the stock agent has cleaned this bridge, our flow would put local VLANs on the wire.
        if (ofport := await database.ofport(patch_name("phy-", bridge))) is not None:
            async with bridge_of(config, bridge) as connection:
                await connection.commit([gate(fields.IN_PORT.eq(ofport))])
    async with bridge_of(config, config.bridge) as connection:
        groups = map(openflow.delete_group, await connection.dump_groups())
        await connection.commit([openflow.delete_flows(), *groups, gate()])
        await connection.send(list(map(openflow.delete_meter, await connection.dump_meters())))


async def _park_untagged(database: Database, interfaces: Iterable[Interface]) -> None:
    """To the stock agent's flows, a port without a tag is a trunk to every network."""
    untagged = ([*named(interface.name), ["tag", "==", EMPTY]] for interface in interfaces)
    await database.transact(*(update("Port", where, {"tag": _DEAD_VLAN}) for where in untagged))
