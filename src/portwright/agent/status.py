"""What the agent says about itself and its ports."""

from typing import Any

from .engine import Engine
from .records import PortRecord


def status(engine: Engine) -> dict[str, Any]:
    config, planner = engine.config, engine.planner
    known = (id_ for id_ in sorted(planner.ports) if id_ in engine.state.ports)
    unknown = sorted(set(engine.switch.devices.port_ids()) - planner.ports.keys())
    return {
        "host": config.host,
        "switch": {
            "bridge": config.bridge,
            "datapath": engine.switch.datapath,
            "connected": engine.in_control.is_set(),
            "database": engine.switch.has_database,
            "physical": {bridge.name: bridge.connected for bridge in engine.reconciler.physical},
        },
        "ports": [port_status(engine, id_) for id_ in known],
        "unknown_devices": unknown,
        "queue": {"pending": sum(map(len, planner.loads.queue)), "rate": config.deferred_rate},
        "flows": engine.manager.compiler.flows.sizes().total(),
        "quarantined": [
            {"function": failure.function, "scope": str(failure.scope), "cause": failure.cause}
            for failure in engine.manager.quarantine
        ],
        "repairs": {"count": engine.drift.repairs, "recent": list(engine.drift.recent)},
    }


def port_status(engine: Engine, id_: str) -> dict[str, Any]:
    local = engine.planner.ports[id_]
    record = engine.records.ports.get(id_) or PortRecord()
    device = engine.switch.devices.device(id_)
    phase = record.phase
    if phase in ("provider", "complete") and not engine.in_control.is_set():
        phase = "waiting"
    return {
        "id": id_,
        "phase": phase,
        "up": phase in ("complete", engine.config.report_up),
        "ofport": device.ofport if device else None,
        "device": device.name if device else None,
        "network": engine.state.ports[id_].network_id,
        "groups": local.groups,
        "pending": sum(map(len, dict.fromkeys(engine.planner.loads.reachable(local.groups)))),
        "provider_capped": local.capped,
        "error": record.error,
        "warnings": port_warnings(engine, id_),
        "timeline": record.timeline,
    }


def port_warnings(engine: Engine, id_: str) -> list[str]:
    local = engine.planner.ports[id_]
    warnings = engine.switch.devices.warnings(id_)
    for group in local.groups:
        warnings += engine.directory.warnings(group)
    if local.bound is not None:
        warnings += engine.fabric.warnings(local.bound.network)
    if local.capped:
        cap = engine.config.provider.max_flows
        warnings.append(f"its provider rules pass the cap of {cap} flows; the rest are deferred")
    fate = engine.manager.consequence(id_)
    if fate.closed_by is None:
        warnings += (f"{failure}; the port goes without it" for failure in fate.bypassed)
    return warnings
