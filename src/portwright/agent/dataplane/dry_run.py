"""The flows that a change would add, alter and remove, worked out away from any switch."""

from collections import Counter

from msgspec import Struct

from portwright.agent.extensions import load_functions
from portwright.model import Change
from portwright.pipeline.manager.manager import Manager

from .deferred_queue import CHUNK
from .devices import Devices
from .planner import Planner
from .snapshot import Snapshot
from .uplinks import Fabric


class FlowChange(Struct, frozen=True):
    function: str
    added: int
    changed: int
    removed: int


class Forecast:
    """The agent's own planner and manager, on a snapshot, with an empty queue."""

    def __init__(self, snapshot: Snapshot) -> None:
        config, directory = snapshot.settings, snapshot.directory()
        functions = load_functions(config)
        for function in functions:
            # These hooks act on the world, and nothing here really happens.
            vars(function).update(port_changed=_ignore, network_changed=_ignore)
        self._manager = Manager(functions)
        self._planner = Planner(directory, config.provider.chooser(), config.is_local)
        self._fabric = Fabric(config, directory.state, dict(snapshot.overlays))
        self._fabric.set_interfaces(snapshot.interfaces)
        for id_, device in Devices().update(snapshot.interfaces).items():
            self._planner.set_device(id_, device.ofport if device else None)
        self._settle()
        self._manager.confirm()

    def apply(self, change: Change) -> list[FlowChange]:
        """By function, in the pipeline's order. Steps on the way are not counted."""
        manager = self._manager
        before = {key for key, _ in manager.compiler.flows}
        self._fabric.before(change)
        self._planner.apply(change)
        self._settle()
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

    def closed_ports(self) -> dict[str, str]:
        """The local ports that are in error, with the cause."""
        causes = {
            id_: local.error or self._manager.consequence(id_).closed_by
            for id_, local in self._planner.ports.items()
        }
        return {id_: str(cause) for id_, cause in causes.items() if cause}

    def _settle(self) -> None:
        planner = self._planner
        while planner.has_urgent or self._fabric.has_urgent or planner.loads.queue:
            if planner.has_urgent or self._fabric.has_urgent:
                batch = planner.urgent()
                self._fabric.fill(batch)
            else:
                batch = planner.chunk(CHUNK)[0]
            self._manager.update(batch)


def _ignore(old: object, new: object) -> None:
    pass
