"""What the agent says about itself and its ports."""

from typing import Any, Literal

from portwright import model
from portwright.agent.dataplane.pending_rules import PendingGroup, PendingMembers
from portwright.agent.dataplane.planner import Phase
from portwright.agent.engine import Engine
from portwright.agent.errors import NotFound
from portwright.agent.switch.connection import NO_ANSWER
from portwright.agent.switch.port_status import PortStatus
from portwright.model import Network, Port

from .lookup import elsewhere

_OPEN = ("provider", "complete")


def status(engine: Engine) -> dict[str, Any]:
    config, planner, liveness = engine.config, engine.planner, engine.reconciler.liveness
    known = (id_ for id_ in sorted(planner.ports) if id_ in engine.state.ports)
    unknown = sorted(set(engine.switch.devices.port_ids()) - planner.ports.keys())
    return {
        "host": config.host,
        "switch": {
            "bridge": config.bridge,
            "datapath": engine.switch.datapath,
            "connected": liveness.vswitchd_answers,
            "database": liveness.database_answers,
            "since": liveness.check().since,
            "physical": {bridge.name: bridge.connected for bridge in engine.reconciler.physical},
        },
        **({"source": engine.source.status()} if engine.source else {}),
        "ports": [port_status(engine, id_) for id_ in known],
        "unknown_devices": unknown,
        "queue": queue(engine),
        "flows": engine.manager.compiler.flows.sizes().total(),
        "quarantined": [
            {"function": failure.function, "scope": str(failure.scope), "cause": failure.cause}
            for failure in engine.manager.quarantine
        ],
        "features": _features(engine),
        "switch_ports": sorted(engine.reconciler.resources.problems.values()),
        "nic_queues": engine.reconciler.queues.problems,
        "repairs": {"count": engine.drift.repairs, "recent": list(engine.drift.recent)},
    }


def _features(engine: Engine) -> list[dict[str, Any]]:
    return [running.status() for running in engine.features.values()] + [
        {"name": name, "lines": [], "problems": [cause]}
        for name, cause in engine.loaded.broken.items()
    ]


def queue(engine: Engine) -> dict[str, Any]:
    return {"pending": engine.dataplane.pending, "rate": engine.config.deferred_rate}


def phase_of(engine: Engine, id_: str) -> Phase | Literal["external"]:
    record = engine.records.ports.get(id_)
    if record is None or not engine.in_control.is_set():
        return "waiting" if record is None or record.phase in _OPEN else record.phase
    if record.phase == "waiting" and engine.bindings.is_external(id_):
        return "waiting" if engine.switch.devices.device(id_) else "external"
    return record.phase


def port_detail(engine: Engine, id_: str) -> dict[str, Any]:
    """A port's status, with its addresses, progress, binding, and why it is not complete."""
    port, tracker = engine.state.ports[id_], engine.planner.tracker
    if port.id not in engine.planner.ports:
        raise NotFound(elsewhere(port, engine.config.host))
    report = port_status(engine, port.id)
    total = sum(
        _size(engine, entry) for entry in dict.fromkeys(tracker.reachable(report["groups"]))
    )
    binding = engine.bindings.describe(port, engine.state)
    network, groups = engine.state.networks.get(port.network_id), engine.state.security_groups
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
        "cause": _cause(engine, port, report),
    }


def _segment(network: Network) -> str:
    parts = network.network_type, network.physical_network, network.segmentation_id
    return " ".join(str(part) for part in parts if part is not None)


def _size(engine: Engine, entry: object) -> int:
    if isinstance(entry, PendingMembers):
        return len(engine.policy_index.members(entry.remote))
    return len(entry.group.rules) if isinstance(entry, PendingGroup) and entry.group else 0


def _cause(engine: Engine, port: Port, report: dict[str, Any]) -> str | None:
    if report["phase"] == "error":
        return f"it is closed: {report['error']}"
    if report["phase"] == "down":
        what = f"network {port.network_id}" if port.admin_state_up else "the port"
        return f"{what} has admin_state_up: false"
    if report["phase"] == "external":
        return "its binding bypasses Open vSwitch, so the agent neither sees nor filters it"
    if not engine.in_control.is_set():
        return NO_ANSWER
    if report["device"] is None:
        return (
            f"no working interface on {engine.config.bridge} has external_ids:iface-id={port.id}; "
            "start its VM, or see `portwright render` and `portwright plug`"
        )
    if report["phase"] == "provider":
        return "only its provider rules apply until the others have loaded"
    return None


def port_status(engine: Engine, id_: str) -> dict[str, Any]:
    local = engine.planner.ports[id_]
    record = engine.records.ports.get(id_) or PortStatus()
    device = engine.switch.devices.device(id_)
    phase = phase_of(engine, id_)
    entries = dict.fromkeys(engine.planner.tracker.reachable(local.groups))
    # A group's outline is no rule, so it counts only when nothing else of the group is left.
    pending = sum(len(entry.missing) + len(entry.stale) or len(entry) for entry in entries)
    return {
        "id": id_,
        "name": engine.state.ports[id_].name,
        "phase": phase,
        "up": phase in ("complete", engine.config.report_up),
        "ofport": device.ofport if device else None,
        "device": device.name if device else None,
        "network": engine.state.ports[id_].network_id,
        "groups": local.groups,
        "pending": pending,
        "provider_capped": local.capped,
        "error": record.error,
        "warnings": port_warnings(engine, id_),
        "timeline": record.timeline,
    }


def port_warnings(engine: Engine, id_: str) -> list[str]:
    local = engine.planner.ports[id_]
    warnings = engine.switch.devices.warnings(id_) + engine.bindings.warnings(id_)
    if local.bound is not None:
        warnings += engine.policy_index.policy_warnings(local.bound.policy)
        for value in (local.bound.port, local.bound.network):
            warnings += [f"{value.noun} {value.id}: {value.warning}"] if value.warning else []
        warnings += engine.dataplane.uplinks.warnings(local.bound.network)
    warnings += engine.dataplane.features.port_warnings(id_)
    if port := engine.state.ports.get(id_):
        warnings += (f"{w.field}: {w.cause}" for w in model.port_warnings(engine.state, port))
    if local.capped:
        cap = engine.config.provider.max_flows
        warnings.append(f"its provider rules exceed the cap of {cap} flows; the rest load later")
    zones = engine.reconciler.zones
    if count := zones.full.get(engine.manager.port_number(id_) or 0):
        warnings.append(
            f"it has {count:,} connections, and gets no new one beyond {zones.limit:,}; "
            "see max_connections_per_port"
        )
    effect = engine.manager.quarantine_effect(id_)
    if effect.closed_by is None:
        warnings += (f"{failure}; the port goes without it" for failure in effect.bypassed)
    return warnings
