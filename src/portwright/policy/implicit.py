"""Traffic that no rule can change. The switch and `explain` both read it from here."""

from portwright.model import Direction

ARP, RARP = 0x0806, 0x8035
ETHERTYPES = {4: 0x0800, 6: 0x86DD}
VLAN_ETHERTYPES = (0x8100, 0x88A8)

# UDP (source, destination) ports by IP version.
DHCP_CLIENT = {4: (68, 67), 6: (546, 547)}
DHCP_SERVER = {4: (67, 68), 6: (547, 546)}
DHCP_ALLOWED: dict[Direction, dict[int, tuple[int, int]]] = {
    "egress": DHCP_CLIENT,
    "ingress": DHCP_SERVER,
}

ROUTER_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT = 134, 135, 136
# Multicast listener discovery (130-132, 143) and neighbour discovery (133-136).
ICMPV6_ALLOWED: dict[Direction, tuple[int, ...]] = {
    "egress": (130, 131, 132, 133, 135, 136, 143),
    "ingress": (130, 134, 135, 136),
}
# What a guest sends before it has an address: listener reports and duplicate address detection.
ICMPV6_FROM_UNSPECIFIED = (131, 135, 143)
