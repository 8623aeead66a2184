"""The optional ML2 mechanism driver. It runs in Neutron's servers, listed before `openvswitch`.

It binds only the ports that are to have a VIF edge of their own, as `vif_type=tap`.
"""

import logging
import pkgutil
from typing import Any

from neutron.plugins.ml2.drivers.mech_agent import SimpleAgentMechanismDriverBase

from portwright.neutron.adapter.registry import installed_adapters

from .vif_details import NoSuchEdge, vif_details

log = logging.getLogger(__name__)


class MechanismDriver(SimpleAgentMechanismDriverBase):  # type: ignore[misc]
    """The ML2 driver that binds a port to a vendor's VIF edge."""

    connectivity = "l2"

    def __init__(self) -> None:
        super().__init__("Open vSwitch agent", "tap", {}, supported_vnic_types=["normal"])
        paths = filter(None, (adapter.on_server for adapter in installed_adapters().values()))
        self._feature_drivers = [pkgutil.resolve_name(path)() for path in paths]

    def get_allowed_network_types(self, agent: dict[str, Any]) -> list[str]:
        return [*agent["configurations"].get("tunnel_types", ()), "local", "flat", "vlan"]

    def get_mappings(self, agent: dict[str, Any]) -> dict[str, str]:
        return dict(agent["configurations"].get("bridge_mappings", {}))

    def try_to_bind_segment_for_agent(self, context: Any, segment: Any, agent: Any) -> bool:
        try:
            details = vif_details(context.current, agent["configurations"])
        except NoSuchEdge as edge:
            # A driver cannot fail a binding: the next one binds the port. Our agent then closes it.
            log.error("port %s: %s has no VIF edge %s", context.current["id"], agent["host"], edge)
            return False
        if details is None or not self.check_segment_for_agent(segment, agent):
            return False
        context.set_binding(segment["id"], "tap", details)
        return True
