"""Says what would happen if the agent took this host over. It only reads."""

import asyncio
import os
from dataclasses import dataclass, field

from portwright.agent.config import Config
from portwright.agent.errors import AgentError
from portwright.agent.switch.requirements import cache_warning, offload_warning, why_unusable
from portwright.neutron.config import log
from portwright.neutron.config.broker import keep_off_the_agents_queues
from portwright.neutron.config.files import Setup
from portwright.neutron.config.policy_files import read_policy
from portwright.neutron.rpc.client import Server
from portwright.neutron.sync.desired_state import DesiredState
from portwright.neutron.sync.fetcher import Fetcher
from portwright.neutron.tap_plugger import usable_edges
from portwright.policy import PolicyIndex

from . import differences, iptables
from .host import survey


@dataclass(slots=True)
class Findings:
    """What `preflight` prints. Anything that is `unsupported` keeps the host from moving."""

    ports: int = 0
    unsupported: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    no_effect: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


async def preflight(setup: Setup, timeout: float) -> Findings:
    config, settings = setup.config, setup.settings
    found = await survey(config)
    findings = Findings(unsupported=[*setup.unsupported, *found.obstacles(config, settings)])
    findings.no_effect = setup.stock.no_effect()
    findings.unsupported += _forbidden_bridges(config) + log.obstacles(setup)
    if settings.vif_edge not in (None, *usable_edges()):
        findings.unsupported.append(f"[portwright] vif_edge: no such edge: {settings.vif_edge}")
    findings.changes += filter(None, [offload_warning(found.other_config, config.datapath or "")])
    findings.warnings += filter(None, [cache_warning(found.version, config.datapath or "system")])
    desired = DesiredState(config, settings, setup.adapters)
    desired.impose(read_policy(settings.policy_files))
    for interface in found.interfaces:
        desired.set_device(interface.iface_id or "", present=True)
    keep_off_the_agents_queues(setup.oslo)
    server = Server(setup)
    try:
        await asyncio.wait_for(_fetch_all(server, desired, setup), timeout)
    except TimeoutError:
        raise AgentError(f"Neutron did not send this host's state in {timeout:g} s") from None
    policy_index = PolicyIndex()
    policy_index.apply(desired.change(policy_index.state))
    findings.ports = len(desired.ports)
    findings.unsupported += differences.closed_ports(desired, policy_index)
    findings.changes += differences.changes(config, settings, desired, policy_index)
    findings.changes += setup.adapters.preflight(desired.ports, policy_index.state)
    if settings.hybrid:
        can_look = found.interfaces and not iptables.obstacles()
        idle = iptables.unfiltered_today() if can_look else []
        findings.changes += differences.hybrid(config, policy_index.state, found.interfaces, idle)
    findings.changes += (
        f"{interface.name} would pass nothing: port {interface.iface_id} is not bound to this host"
        for interface in found.interfaces
        if interface.iface_id not in desired.ports
    )
    findings.changes += (
        f"{name} would pass nothing: it is on {config.bridge}, and is no port of Neutron's"
        for name in found.strangers(config, settings)
    )
    return findings


def _forbidden_bridges(config: Config) -> list[str]:
    """The stock agent may never have needed these sockets, if it used TCP."""
    names = (config.bridge, *config.uplinks.bridge_mappings.values())
    paths = (config.ovs_rundir / f"{name}.mgmt" for name in names)
    return [
        why_unusable(path, PermissionError())
        for path in paths
        if path.exists() and not os.access(path, os.W_OK, effective_ids=True)
    ]


async def _fetch_all(server: Server, desired: DesiredState, setup: Setup) -> None:
    answered = asyncio.Event()
    fetcher = Fetcher(server, desired.cache, desired.ports, setup.config, answered.set)
    async with asyncio.TaskGroup() as tasks:
        desired.update()
        while not desired.cache.in_sync:
            fetcher.start_due(tasks, starting=True)
            await answered.wait()
            answered.clear()
            desired.update()
