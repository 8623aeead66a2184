"""The agent as the routes that only read see it."""

import asyncio
from typing import Protocol

from portwright.agent.config import Config
from portwright.agent.dataplane.dataplane import Dataplane
from portwright.agent.dataplane.planner import Planner
from portwright.agent.health import SourceLink
from portwright.agent.sources import Cloud
from portwright.agent.switch.connection import Switch
from portwright.agent.switch.port_status import PortStatuses
from portwright.model import State
from portwright.pipeline.manager.manager import Manager
from portwright.policy import PolicyIndex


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

    @property
    def manager(self) -> Manager: ...

    @property
    def planner(self) -> Planner: ...

    @property
    def switch_answers(self) -> bool: ...
