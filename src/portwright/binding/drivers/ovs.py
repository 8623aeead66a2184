"""Binds to Open vSwitch: by tap, by vhost-user, or offloaded through a VF's representor."""

from pathlib import PurePosixPath

from portwright.binding import Binding, Declined, Driver, device_name, read_profile
from portwright.model import Network, Port


class OvsDriver(Driver):
    """The driver for the integration bridge. It binds every ordinary port."""

    vnic_types = ("normal", "direct", "vdpa")

    def bind(self, port: Port, network: Network) -> Binding:
        settings = self.host.settings
        details = {
            "connectivity": "l2",
            "port_filter": True,
            "ovs_hybrid_plug": False,
            "bridge_name": self.host.bridge,
            "datapath_type": self.host.datapath,
        }
        if port.vnic_type != "normal":
            _require_representor(port)
            return Binding("ovs", details)
        if settings.vhostuser_dir and self.host.datapath == "netdev":
            suffix = str(port.vif_details.get("device_suffix") or port.id)
            socket = PurePosixPath(settings.vhostuser_dir, device_name("vhu", suffix))
            details |= {
                "vhostuser_socket": str(socket),
                "vhostuser_mode": settings.vhostuser_mode,
                "vhostuser_ovs_plug": True,
            }
            return Binding("vhostuser", details)
        if self.host.datapath != "system":
            # The userspace datapath forwards a frame as it is, without its checksum.
            details["checksum_offload"] = False
        # The tap is there before the hypervisor starts, so its flows are too.
        return Binding("ovs", details | {"ovs_create_tap": True})


def _require_representor(port: Port) -> None:
    profile = read_profile(port)
    if profile.pci_slot is None:
        raise Declined("binding:profile has no pci_slot")
    if port.vnic_type == "direct" and not profile.switchdev:
        raise Declined("binding:profile does not list switchdev in its capabilities")
