"""GRE networks (RFC 2784 and RFC 2890)."""

from portwright.network_types import TunnelDriver, UplinkSettings


class Gre(TunnelDriver):
    """Ethernet in GRE, with the segmentation id as the key."""

    highest_id = 2**32 - 1
    overhead = 22  # GRE has no UDP header.

    def interface(self, settings: UplinkSettings) -> tuple[str, dict[str, str]]:
        if settings.ip_version == 6:
            return "ip6gre", {"packet_type": "legacy_l2"}
        return "gre", {}
