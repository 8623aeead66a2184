"""The one path from the desired state and the devices to flows. No I/O.

The agent, `plan`, `verify`, `pipeline --check` and the tests all compile through it, so they
cannot disagree. Give it changes and devices, and call `compile_urgent` and `next_chunk`, or just
`settle`. The differences that the switch needs then wait in `manager.pending()`.
"""

from collections.abc import Iterable, Iterator, Mapping

from portwright.agent.config import Config
from portwright.agent.features.loading import LoadedFeatures
from portwright.agent.watch.functions import Watchpoint
from portwright.model import Change
from portwright.ovsdb import Interface
from portwright.pipeline.batch import Batch, Item
from portwright.pipeline.manager.ids import Stored
from portwright.pipeline.manager.manager import Manager
from portwright.policy import PolicyIndex

from .deferred_queue import CHUNK
from .devices import Devices
from .features import FeatureState
from .planner import Planner
from .tunnels import TunnelEntry
from .uplinks import Uplinks


class Dataplane:
    """The planner, the uplinks, the features and the flow manager, working on one state.

    `ids` are the numbers that are allocated already. Only a `live` dataplane calls the hooks of
    functions that act on the world, `port_changed` and `network_changed`.
    """

    def __init__(
        self,
        config: Config,
        loaded: LoadedFeatures,
        policy_index: PolicyIndex,
        tunnels: Iterable[TunnelEntry] = (),
        ids: Stored | None = None,
        *,
        live: bool = False,
    ) -> None:
        self.policy_index = policy_index
        self.state = policy_index.state
        self.devices = Devices()
        self.uplinks = Uplinks(config, self.state, tunnels)
        # What `watch` and `capture` ask for at present. It is never stored.
        self.watchpoints: frozenset[Watchpoint] = frozenset()
        self._config = config
        self._loaded = loaded
        self._ids = ids
        self._live = live
        self._features_turn = False
        self.start_over()

    def start_over(self) -> None:
        """Forgets what was compiled, for a switch that is empty.

        It replaces `manager`, `planner` and `features`, so keep none of them across an `await`.
        """
        config = self._config
        self._compiled_watchpoints: frozenset[Watchpoint] = frozenset()
        self._small_sets: list[Item] = []
        self.manager = Manager(
            self._loaded.functions(), self._ids, order=config.pipeline.order, notifies=self._live
        )
        self.features = FeatureState(config, self._loaded.features, self.state)
        self.features.refresh()
        self.planner = Planner(
            self.policy_index, config.provider.chooser(), config.is_local, self.features
        )
        self.uplinks.start_over(self.planner.tracker.queue)
        self._plug({id_: self.devices.device(id_) for id_ in self.devices.port_ids()})

    def apply(self, change: Change) -> None:
        self.uplinks.before(change)
        self.features.before(change)
        self.planner.apply(change)
        self.planner.refresh(self.features.refresh())
        self._small_sets += self.features.take_small_sets(CHUNK // 2)
        # These must not keep the old version of a set beside new rules; see `StateView.version`.
        overtaken = filter(self.planner.has_queued_rules, self.features.waiting_ports())
        self.planner.refresh({*self.features.refresh(), *overtaken})

    def set_interfaces(
        self, changes: Mapping[str, Interface | None]
    ) -> dict[str, Interface | None]:
        """Takes changes to the bridge's interfaces. Returns the ports whose device has changed."""
        devices = self.devices.update(changes)
        self._plug(devices)
        self.uplinks.set_interfaces(self.devices.interfaces)
        self.uplinks.set_feature_ports(changes)
        return devices

    @property
    def has_urgent(self) -> bool:
        """Whether the provider lane has work."""
        watching = self.watchpoints != self._compiled_watchpoints
        return (
            self.planner.has_urgent or self.uplinks.has_urgent or watching or bool(self._small_sets)
        )

    @property
    def has_queued(self) -> bool:
        """Whether the deferred queue has work."""
        return bool(self.planner.tracker.queue) or self.features.has_queued

    @property
    def pending(self) -> int:
        """How many rules, members and items are in the deferred queue."""
        return sum(map(len, self.planner.tracker.queue)) + self.features.pending

    def compile_urgent(self) -> None:
        """Compiles the provider lane's work, which must reach the switch as one bundle."""
        batch = self.planner.urgent()
        self.uplinks.fill(batch)
        batch.add += self._small_sets
        self._small_sets = []
        old, self._compiled_watchpoints = self._compiled_watchpoints, self.watchpoints
        batch.remove += (point.item for point in old - self.watchpoints)
        batch.add += (point.item for point in self.watchpoints - old)
        self.manager.update(batch)

    def next_chunk(self, flows: int = CHUNK) -> tuple[Batch, int]:
        """The queue's next batch for `manager.update`, and how many flows it adds.

        Call it only while nothing is urgent. Security groups and features take turns.
        """
        self._features_turn = not (self._features_turn and self.planner.tracker.queue)
        if not (flows and self._features_turn and self.features.has_queued):
            return self.planner.chunk(flows)
        batch = self.features.chunk(flows, may_remove=not self._has_stale_port_data())
        self.planner.refresh(self.features.refresh())
        return batch, len(batch.add)

    def step(self, flows: int = CHUNK) -> bool:
        """Compiles the provider lane, or else one chunk. Returns whether there was any work."""
        if self.has_urgent:
            self.compile_urgent()
        elif self.has_queued:
            self.manager.update(self.next_chunk(flows)[0])
        else:
            return False
        return True

    def settle(self) -> None:
        """Compiles all that is left."""
        while self.step():
            pass

    def closed_ports(self) -> Iterator[tuple[str, str]]:
        """The local ports that are in error, with the cause."""
        for id_, local in self.planner.ports.items():
            if cause := local.error or self.manager.quarantine_effect(id_).closed_by:
                yield id_, str(cause)

    def _has_stale_port_data(self) -> bool:
        """Whether a port that waits for a revocation may still name a feature's old items."""
        waiting = filter(None, map(self.planner.ports.get, self.planner.changing_ports))
        return any(p.bound and p.sent and p.bound.data != p.sent.port.data for p in waiting)

    def _plug(self, devices: Mapping[str, Interface | None]) -> None:
        for id_, device in devices.items():
            self.planner.set_device(id_, device.ofport if device else None)
