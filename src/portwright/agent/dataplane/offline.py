"""Compiles a state with no switch, so that a pipeline can be checked before it is deployed."""

from collections.abc import Iterable

from portwright.agent.config import Config
from portwright.model import Change, InvalidState, StateObject, check_change
from portwright.pipeline import Function
from portwright.pipeline.manager.manager import Manager, Refusal
from portwright.pipeline.manager.prerequisites import unmet_prerequisite
from portwright.policy import Directory

from .deferred_queue import CHUNK
from .planner import Planner


def rehearse(config: Config, functions: list[Function], objects: Iterable[StateObject]) -> Manager:
    """The manager as it would be with every local port plugged, and no uplink."""
    directory, change = Directory(), Change(tuple(objects))
    if problems := check_change(directory.state, change):
        raise InvalidState(problems)
    directory.apply(change)
    manager = Manager(functions)
    planner = Planner(directory, config.provider.chooser(), config.is_local)
    for ofport, id_ in enumerate(planner.ports, start=1):
        planner.set_device(id_, ofport)
    while planner.has_urgent or planner.loads.queue:
        manager.update(planner.urgent() if planner.has_urgent else planner.chunk(CHUNK)[0])
    flows = manager.compiler.named_flows(lambda _: True)
    manager.reject(Refusal({n.key: unmet for n in flows if (unmet := unmet_prerequisite(n.flow))}))
    return manager
