"""The agent as the routes that only read see it."""

import asyncio
from typing import Protocol

from portwright.agent.config import Config
from portwright.agent.dataplane.dataplane import Dataplane
from portwright.agent.dataplane.planner import Planner
from portwright.agent.features.loading import LoadedFeatures
from portwright.agent.features.tasks import RunningFeature
from portwright.agent.health import SourceLink
from portwright.agent.sources import Cloud
from portwright.agent.state.bindings import Bindings
from portwright.agent.switch.connection import Switch
from portwright.agent.switch.conntrack_limits import ZoneLimits
from portwright.agent.switch.drift import Drift
from portwright.agent.switch.liveness import Liveness
from portwright.agent.switch.port_status import PortStatuses
from portwright.agent.switch.queues import Queues
from portwright.agent.switch.resources import Resources
from portwright.agent.switch.uplink_bridges import PhysicalBridge
from portwright.model import State
from portwright.openflow import Connection
from portwright.pipeline.manager.manager import Manager
from portwright.policy import PolicyIndex


class SwitchHealth(Protocol):
    """What the reconciler's tasks have found out about the switch."""

    liveness: Liveness
    physical: list[PhysicalBridge]
    resources: Resources
    queues: Queues
    zones: ZoneLimits


class View(Protocol):
    """What is wanted, what was compiled and what the switch has. It has no way to the store, and
    no way to submit a change."""

    config: Config
    state: State
    policy_index: PolicyIndex
    dataplane: Dataplane
    switch: Switch
    records: PortStatuses
    in_control: asyncio.Event
    source: SourceLink | None
    cloud: Cloud | None
    drift: Drift
    loaded: LoadedFeatures
    features: dict[str, RunningFeature]

    @property
    def reconciler(self) -> SwitchHealth: ...

    @property
    def bindings(self) -> Bindings: ...

    @property
    def connection(self) -> Connection | None: ...

    @property
    def manager(self) -> Manager: ...

    @property
    def planner(self) -> Planner: ...

    @property
    def switch_answers(self) -> bool: ...
