"""Compiling with no switch: what `plan` says of flows, and what `pipeline --check` looks at."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from portwright.agent.config import Config
from portwright.agent.features.loading import LoadedFeatures, load_features
from portwright.model import Change, InvalidState, StateObject, check_change
from portwright.pipeline.manager.manager import Refusal
from portwright.pipeline.manager.prerequisites import unmet_prerequisite
from portwright.policy import ports_over_limit

from .dataplane import Dataplane
from .snapshot import Snapshot


class FlowChange(Struct, frozen=True):
    """How many of one function's flows a change adds, alters and removes."""

    function: str
    added: int
    changed: int
    removed: int


def compile_snapshot(snapshot: Snapshot) -> Dataplane:
    """The dataplane of a running agent, as it will be once its queue is empty."""
    config = snapshot.settings
    dataplane = Dataplane(config, load_features(config), snapshot.policy_index(), snapshot.tunnels)
    dataplane.set_interfaces(snapshot.interfaces)
    dataplane.settle()
    dataplane.manager.confirm()
    return dataplane


def flow_changes(dataplane: Dataplane, change: Change) -> list[FlowChange]:
    """Applies a change, and counts by function. Steps on the way are not counted."""
    manager = dataplane.manager
    before = {key for key, _ in manager.compiler.flows}
    dataplane.apply(change)
    dataplane.settle()
    counts: dict[str, Counter[str]] = {name: Counter() for name in manager.layout.functions}
    for key, new in manager.pending().flows.items():
        fate = "removed" if new is None else "changed" if key in before else "added"
        counts[manager.layout.tables[key[0]].owner][fate] += 1
    manager.confirm()
    return [
        FlowChange(name, count["added"], count["changed"], count["removed"])
        for name, count in counts.items()
        if count
    ]


def compile_state(
    config: Config, loaded: LoadedFeatures, objects: Iterable[StateObject]
) -> Dataplane:
    """The dataplane as it would be with every local port plugged, and no uplink."""
    dataplane, change = Dataplane(config, loaded, config.policy_index()), Change(tuple(objects))
    problems = check_change(dataplane.state, change)
    if problems := problems or ports_over_limit(dataplane.policy_index, change, config.is_local):
        raise InvalidState(problems)
    dataplane.apply(change)
    for ofport, id_ in enumerate(dataplane.planner.ports, start=1):
        dataplane.planner.set_device(id_, ofport)
    dataplane.settle()
    manager = dataplane.manager
    flows = manager.compiler.named_flows(lambda _: True)
    manager.reject(Refusal({n.key: unmet for n in flows if (unmet := unmet_prerequisite(n.flow))}))
    return dataplane
