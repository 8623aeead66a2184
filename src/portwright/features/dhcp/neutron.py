"""The stock agent's `dhcp` extension, for clouds that run no DHCP agent."""

from typing import Any

from portwright.neutron.adapter import Adapter

from .service import FOREVER


class DhcpAdapter(Adapter):
    """Turns the stock settings into the feature's. Advertisements stay with the L3 agent."""

    extension = "dhcp"
    needs_subnets = True
    options = (
        ("DEFAULT", "base_mac"),
        ("DEFAULT", "dhcp_lease_duration"),
        ("DEFAULT", "dns_domain"),
        ("dhcp", "dhcp_rebinding_time"),
        ("dhcp", "dhcp_renewal_time"),
        ("dhcp", "enable_ipv6"),
    )

    def settings(self) -> dict[str, Any]:
        stock = self.stock
        duration = stock["DEFAULT", "dhcp_lease_duration"]
        return {
            "lease_seconds": FOREVER if duration == -1 else duration,
            "renewal_seconds": stock["dhcp", "dhcp_renewal_time"],
            "rebinding_seconds": stock["dhcp", "dhcp_rebinding_time"],
            "dns_domain": stock["DEFAULT", "dns_domain"] or "",
            "server_mac": stock["DEFAULT", "base_mac"],
            "ipv6": stock["dhcp", "enable_ipv6"],
            "router_advertisements": False,
            "metadata_route": True,
            "device_owners": ["compute:", "trunk:subport"],
        }
