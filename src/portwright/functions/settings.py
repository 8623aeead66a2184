"""The settings that the built-in filters share."""

from portwright.pipeline import InvalidPackets, Settings, implicit


class FilterSettings(Settings, frozen=True):
    """See the `[firewall]` section of the configuration file."""

    permitted_ethertypes: tuple[int, ...] = ()
    filter_multicast: bool = True
    strict_tcp: bool = False
    invalid_packets: InvalidPackets = "drop"
    security_groups: bool = True

    def __post_init__(self) -> None:
        for ethertype in self.permitted_ethertypes:
            if not 0x0600 <= ethertype <= 0xFFFF:
                raise ValueError(f"permitted_ethertypes: {ethertype:#x} is not an ethertype")
            if ethertype in (implicit.ARP, *implicit.ETHERTYPES.values()):
                raise ValueError(f"permitted_ethertypes: {ethertype:#06x} is always filtered")

    @property
    def plain_ethertypes(self) -> list[int]:
        """A VLAN type shows as the ethertype only under another tag, hiding what is inside."""
        return [e for e in self.permitted_ethertypes if e not in implicit.VLAN_ETHERTYPES]

    @property
    def permits_vlans(self) -> bool:
        return any(vlan in self.permitted_ethertypes for vlan in implicit.VLAN_ETHERTYPES)
