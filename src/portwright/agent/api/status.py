"""What the agent says about itself and its ports."""

from typing import Any, Literal

from portwright import model
from portwright.agent.dataplane.pending_rules import PendingGroup, PendingMembers
from portwright.agent.dataplane.planner import Phase
from portwright.agent.errors import NotFound
from portwright.agent.switch.connection import NO_ANSWER
from portwright.agent.switch.port_status import PortStatus
from portwright.model import Network, Port

from .lookup import elsewhere
from .view import View

_OPEN = ("provider", "complete")


def status(agent: View) -> dict[str, Any]:
    config, planner, liveness = agent.config, agent.planner, agent.reconciler.liveness
    known = (id_ for id_ in sorted(planner.ports) if id_ in agent.state.ports)
    unknown = sorted(set(agent.switch.devices.port_ids()) - planner.ports.keys())
    return {
        "host": config.host,
        "switch": {
            "bridge": config.bridge,
            "datapath": agent.switch.datapath,
            "connected": liveness.vswitchd_answers,
            "database": liveness.database_answers,
            "since": liveness.check().since,
            "physical": {bridge.name: bridge.connected for bridge in agent.reconciler.physical},
        },
        **({"source": agent.source.status()} if agent.source else {}),
        "ports": [port_status(agent, id_) for id_ in known],
        "unknown_devices": unknown,
        "queue": queue(agent),
        "flows": agent.manager.compiler.flows.sizes().total(),
        "quarantined": [
            {"function": failure.function, "scope": str(failure.scope), "cause": failure.cause}
            for failure in agent.manager.quarantine
        ],
        "features": _features(agent),
        "switch_ports": sorted(agent.reconciler.resources.problems.values()),
        "nic_queues": agent.reconciler.queues.problems,
        "repairs": {"count": agent.drift.repairs, "recent": list(agent.drift.recent)},
    }


def _features(agent: View) -> list[dict[str, Any]]:
    return [running.status() for running in agent.features.values()] + [
        {"name": name, "lines": [], "problems": [cause]}
        for name, cause in agent.loaded.broken.items()
    ]


def queue(agent: View) -> dict[str, Any]:
    return {"pending": agent.dataplane.pending, "rate": agent.config.deferred_rate}


def phase_of(agent: View, id_: str) -> Phase | Literal["external"]:
    record = agent.records.ports.get(id_)
    if record is None or not agent.in_control.is_set():
        return "waiting" if record is None or record.phase in _OPEN else record.phase
    if record.phase == "waiting" and agent.bindings.is_external(id_):
        return "waiting" if agent.switch.devices.device(id_) else "external"
    return record.phase


def port_detail(agent: View, id_: str) -> dict[str, Any]:
    """A port's status, with its addresses, progress, binding, and why it is not complete."""
    port, tracker = agent.state.ports[id_], agent.planner.tracker
    if port.id not in agent.planner.ports:
        raise NotFound(elsewhere(port, agent.config.host))
    report = port_status(agent, port.id)
    total = sum(_size(agent, entry) for entry in dict.fromkeys(tracker.reachable(report["groups"])))
    binding = agent.bindings.describe(port, agent.state)
    network, groups = agent.state.networks.get(port.network_id), agent.state.security_groups
    return report | {
        "mac_address": port.mac_address,
        "instance": port.device_id or None,
        "project": port.project_id or None,
        "network_name": network.name if network else "",
        "segment": _segment(network) if network else None,
        "group_names": {id_: groups[id_].name for id_ in report["groups"] if id_ in groups},
        "addresses": [fixed.ip_address for fixed in port.fixed_ips],
        "total": max(total, report["pending"]),
        "binding": {key: binding[key] for key in ("vif_type", "vif_details", "driver", "declined")},
        "cause": _cause(agent, port, report),
    }


def _segment(network: Network) -> str:
    parts = network.network_type, network.physical_network, network.segmentation_id
    return " ".join(str(part) for part in parts if part is not None)


def _size(agent: View, entry: object) -> int:
    if isinstance(entry, PendingMembers):
        return len(agent.policy_index.members(entry.remote))
    return len(entry.group.rules) if isinstance(entry, PendingGroup) and entry.group else 0


def _cause(agent: View, port: Port, report: dict[str, Any]) -> str | None:
    if report["phase"] == "error":
        return f"it is closed: {report['error']}"
    if report["phase"] == "down":
        what = f"network {port.network_id}" if port.admin_state_up else "the port"
        return f"{what} has admin_state_up: false"
    if report["phase"] == "external":
        return "its binding bypasses Open vSwitch, so the agent neither sees nor filters it"
    if not agent.in_control.is_set():
        return NO_ANSWER
    if report["device"] is None:
        by_hand = "" if agent.source else ", or see `portwright render` and `portwright plug`"
        return (
            f"no working interface on {agent.config.bridge} has external_ids:iface-id={port.id}; "
            f"start its VM{by_hand}"
        )
    if report["phase"] == "provider":
        return "only its provider rules apply until the others have loaded"
    return None


def port_status(agent: View, id_: str) -> dict[str, Any]:
    local = agent.planner.ports[id_]
    record = agent.records.ports.get(id_) or PortStatus()
    device = agent.switch.devices.device(id_)
    phase = phase_of(agent, id_)
    entries = dict.fromkeys(agent.planner.tracker.reachable(local.groups))
    # A group's summary is no rule, so it counts only when nothing else of the group is left.
    pending = sum(len(entry.missing) + len(entry.stale) or len(entry) for entry in entries)
    return {
        "id": id_,
        "name": agent.state.ports[id_].name,
        "phase": phase,
        "up": phase in ("complete", agent.config.report_up),
        "ofport": device.ofport if device else None,
        "device": device.name if device else None,
        "network": agent.state.ports[id_].network_id,
        "groups": local.groups,
        "pending": pending,
        "provider_capped": local.capped,
        "error": record.error,
        "warnings": port_warnings(agent, id_),
        "timeline": record.timeline,
    }


def port_warnings(agent: View, id_: str) -> list[str]:
    local = agent.planner.ports[id_]
    warnings = agent.switch.devices.warnings(id_) + agent.bindings.warnings(id_)
    if local.bound is not None:
        warnings += agent.policy_index.policy_warnings(local.bound.policy)
        for value in (local.bound.port, local.bound.network):
            warnings += [f"{value.noun} {value.id}: {value.warning}"] if value.warning else []
        warnings += agent.dataplane.uplinks.warnings(local.bound.network)
    warnings += agent.dataplane.features.port_warnings(id_)
    if port := agent.state.ports.get(id_):
        warnings += (f"{w.field}: {w.cause}" for w in model.port_warnings(agent.state, port))
    if local.capped:
        cap = agent.config.provider.max_flows
        warnings.append(f"its provider rules exceed the cap of {cap} flows; the rest load later")
    zones = agent.reconciler.zones
    if count := zones.full.get(agent.manager.port_number(id_) or 0):
        warnings.append(
            f"it has {count:,} connections, and gets no new one beyond {zones.limit:,}; "
            "see max_connections_per_port"
        )
    effect = agent.manager.quarantine_effect(id_)
    if effect.closed_by is None:
        warnings += (f"{failure}; the port goes without it" for failure in effect.bypassed)
    return warnings
