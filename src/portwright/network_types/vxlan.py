"""VXLAN networks (RFC 7348)."""

from portwright.network_types import TunnelDriver, UplinkSettings


class Vxlan(TunnelDriver):
    """Ethernet in UDP, with the segmentation id as the VNI."""

    highest_id = 2**24 - 1

    def interface(self, settings: UplinkSettings) -> tuple[str, dict[str, str]]:
        return "vxlan", {"dst_port": str(settings.vxlan_port)}
