"""The agent's reports of itself, from which the server binds ports and knows it to be alive."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from portwright.agent.config import Config
from portwright.agent.engine import Engine
from portwright.neutron.config.stock import Settings
from portwright.neutron.errors import Refused, Unreachable
from portwright.neutron.rpc.objects import Fields
from portwright.neutron.rpc.retry import persist

if TYPE_CHECKING:
    from portwright.neutron.rpc.client import Server

log = logging.getLogger(__name__)


def agent_state(config: Config, settings: Settings, capabilities: Fields, own: Fields) -> Fields:
    """The stock agent's report, with `own` under a key that only our mechanism driver reads."""
    uplinks = config.uplinks
    return {
        "agent_type": "Open vSwitch agent",
        "binary": "portwright-neutron-agent",
        "host": config.host,
        "topic": "N/A",
        "configurations": {
            "bridge_mappings": uplinks.bridge_mappings,
            "integration_bridge": config.bridge,
            "datapath_type": config.datapath,
            "tunnel_types": ["vxlan"] if uplinks.local_ip else [],
            "tunneling_ip": uplinks.local_ip,
            "l2_population": uplinks.l2_population,
            "arp_responder_enabled": uplinks.arp_responder,
            "enable_distributed_routing": False,
            "in_distributed_mode": False,
            "baremetal_smartnic": False,
            "extensions": ["qos"] if settings.qos else [],
            "ovs_capabilities": capabilities,
            "ovs_hybrid_plug": settings.hybrid,
            "vhostuser_socket_dir": settings.vhostuser_dir,
            "portwright": own,
        },
    }


class Heartbeat:
    """`on_gap` is called when the server may have sent something that we did not get."""

    def __init__(
        self, engine: Engine, server: "Server", state: Fields, on_gap: Callable[[], None]
    ) -> None:
        self._engine = engine
        self._server = server
        self._state = state
        self._on_gap = on_gap

    async def register(self) -> None:
        """From here on the server pushes objects in the versions that we listen for."""
        await persist(
            lambda: self._report(start_flag=True, resource_versions=self._server.versions)
        )

    async def run(self, interval: float) -> None:
        await self._engine.in_control.wait()
        in_doubt = False
        while True:
            await asyncio.sleep(min(interval, 2) if in_doubt else interval)
            # Falling silent keeps the server from binding ports to a host whose switch is dead.
            if not self._engine.in_control.is_set():
                continue
            try:
                status = await self._report()
            except (Unreachable, Refused) as error:
                log.warning("%s; the switch stays as it is, and we try again", error)
                in_doubt = True
                continue
            if status == "new":
                await self.register()
            if in_doubt or status != "alive":
                self._on_gap()
            in_doubt = False

    async def _report(self, **more: object) -> str:
        devices = {"devices": len(self._engine.switch.devices.port_ids())}
        configurations = {"configurations": self._state["configurations"] | devices}
        if (status := await self._server.report_state(self._state | configurations | more)) is None:
            raise Unreachable("the server ignores our reports; is this host's clock behind?")
        return status
