"""What our mechanism driver binds, given a port and its host's report. No I/O."""

from collections.abc import Mapping
from typing import Any


class NoSuchEdge(Exception):
    """The port asks for a VIF edge that its host does not have."""


def vif_details(
    port: Mapping[str, Any], configurations: Mapping[str, Any]
) -> dict[str, Any] | None:
    """None leaves the port to the next driver. No tenant can set a port's profile."""
    own = configurations.get("portwright") or {}
    edge = (port.get("binding:profile") or {}).get("vif_edge")
    # The DHCP and router agents plug their ports themselves; only Nova makes a tap.
    if edge is None and str(port.get("device_owner")).startswith("compute:"):
        edge = own.get("vif_edge")
    if edge is None:
        return None
    if edge not in own.get("vif_edges", ()):
        raise NoSuchEdge(edge)
    return {
        "port_filter": True,
        "connectivity": "l2",
        "vif_edge": edge,
        "bridge_name": configurations["integration_bridge"],
        "datapath_type": configurations["datapath_type"],
    }
