"""The agent's reports of itself, from which the server binds ports and knows it to be alive."""

import asyncio
import logging
import random
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from portwright.agent.config import Config
from portwright.agent.health import SourceLink
from portwright.agent.retry import retry
from portwright.agent.sources import StateSink
from portwright.neutron.config.stock import Settings
from portwright.neutron.errors import Refused, Unreachable
from portwright.neutron.rpc.objects import Fields

if TYPE_CHECKING:
    from portwright.neutron.rpc.client import Server

log = logging.getLogger(__name__)

AGENT_TYPE = "Open vSwitch agent"
# A server ignores a report that is older than its own start. That happens once to a report that
# waited in the queue while the server restarted, and every time if this host's clock is behind.
_IGNORED_BY_CHANCE = 2
_FIRST_PAUSE = 2.0


def agent_state(
    config: Config, settings: Settings, capabilities: Fields, own: Fields, of_features: Fields
) -> Fields:
    """The stock agent's report, with `own` under a key that only our mechanism driver reads."""
    uplinks = config.uplinks
    return {
        "agent_type": AGENT_TYPE,
        "binary": "portwright-neutron-agent",
        "host": config.host,
        "topic": "N/A",
        "configurations": {
            "bridge_mappings": uplinks.bridge_mappings,
            "integration_bridge": config.bridge,
            "datapath_type": config.datapath,
            "tunnel_types": list(uplinks.tunnels),
            "tunneling_ip": uplinks.local_ip,
            "l2_population": uplinks.l2_population,
            "arp_responder_enabled": uplinks.arp_responder,
            "enable_distributed_routing": False,
            "in_distributed_mode": False,
            "baremetal_smartnic": False,
            "ovs_capabilities": capabilities,
            "ovs_hybrid_plug": settings.hybrid,
            "vhostuser_socket_dir": settings.vhostuser_dir,
            "portwright": own,
            **of_features,
        },
    }


class Heartbeat:
    """Sends the state report at intervals, and keeps `health` told whether the server answers.

    `on_gap` is called when the server may have sent something that we did not get.
    """

    def __init__(
        self,
        engine: StateSink,
        server: "Server",
        state: Fields,
        health: SourceLink,
        on_gap: Callable[[], None],
    ) -> None:
        self._engine = engine
        self._server = server
        self._state = state
        self._health = health
        self._on_gap = on_gap
        self._versions: Mapping[str, str] = {}
        self._ignored = 0

    async def register(self, versions: Mapping[str, str]) -> None:
        """From here on the server pushes objects in these versions."""
        is_first, self._versions = not self._versions, versions
        report = partial(self._report, start_flag=is_first, resource_versions=versions)
        await retry(report, (Unreachable, Refused))

    async def run(self, interval: float) -> None:
        backoff = 0.0
        while True:
            # Hosts that lost the server together must not report together from then on.
            await asyncio.sleep(backoff * random.uniform(0.5, 1) or interval)
            try:
                status = await self._beat()
            except (Unreachable, Refused) as error:
                log.warning("%s; the switch stays as it is, and the agent will try again", error)
                backoff = min(2 * backoff or _FIRST_PAUSE, interval / 2)
                continue
            if status == "new":  # Someone has deleted the agent, and its versions with it.
                versions, self._versions = self._versions, {}
                await self.register(versions)
            if backoff or status != "alive":
                self._on_gap()
            backoff = 0

    async def _beat(self) -> str:
        if self._engine.switch_is_alive():
            return await self._report()
        # Falling silent keeps the server from binding ports to a host whose switch is dead.
        with self._health.asking():
            if not await self._server.is_well():
                raise Unreachable("the server does not answer")
        return "alive"

    async def _report(self, **more: object) -> str:
        devices = {"devices": self._engine.device_count()}
        configurations = {"configurations": self._state["configurations"] | devices}
        with self._health.asking():
            status = await self._server.report_state(self._state | configurations | more)
            self._ignored = self._ignored + 1 if status is None else 0
            if status is None and self._ignored > _IGNORED_BY_CHANCE:
                raise Unreachable(
                    "the server ignores this agent's reports; is this host's clock behind?"
                )
            if status is None:
                raise Unreachable("the server has restarted since our report was sent")
        return status
