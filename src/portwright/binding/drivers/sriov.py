"""Binds a virtual function to its NIC's embedded bridge."""

from portwright.binding import Binding, Declined, Driver, read_profile
from portwright.model import Network, Port


class SriovDriver(Driver):
    """The driver for virtual functions on the networks in `sriov_networks`."""

    vnic_types = ("direct", "macvtap")

    def bind(self, port: Port, network: Network) -> Binding:
        if network.network_type not in ("flat", "vlan"):
            raise Declined(f"binds flat and vlan networks, not {network.network_type}")
        if network.physical_network not in self.host.settings.sriov_networks:
            raise Declined(f"physical network {network.physical_network} is not in sriov_networks")
        profile = read_profile(port)
        if profile.pci_slot is None:
            raise Declined("binding:profile has no pci_slot")
        if profile.switchdev:
            raise Declined("the NIC is in switchdev mode, and has no embedded bridge")
        vlan = network.segmentation_id or 0
        return Binding("hw_veb", {"connectivity": "l2", "port_filter": False, "vlan": vlan})
