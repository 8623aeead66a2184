"""Geneve networks (RFC 8926)."""

from portwright.network_types import TunnelDriver, UplinkSettings


class Geneve(TunnelDriver):
    """Ethernet in UDP to port 6081, with the segmentation id as the VNI and no options."""

    highest_id = 2**24 - 1

    def interface(self, settings: UplinkSettings) -> tuple[str, dict[str, str]]:
        return "geneve", {}
