"""Binds a port to a macvtap on a physical interface, or on a VLAN of it."""

import hashlib

from portwright.binding import Binding, Declined, Driver
from portwright.model import Network, Port

_LONGEST_NAME = 15


class MacvtapDriver(Driver):
    """The driver for macvtaps on the interfaces in `macvtap_interfaces`."""

    vnic_types = ("macvtap",)

    def bind(self, port: Port, network: Network) -> Binding:
        settings = self.host.settings
        if network.network_type not in ("flat", "vlan"):
            raise Declined(f"binds flat and vlan networks, not {network.network_type}")
        physical = network.physical_network or ""
        if (interface := settings.macvtap_interfaces.get(physical)) is None:
            raise Declined(f"physical network {physical} is not in macvtap_interfaces")
        details: dict[str, object] = {
            "connectivity": "l2",
            "port_filter": False,
            "physical_interface": interface,
            "macvtap_source": interface,
            "macvtap_mode": settings.macvtap_mode,
        }
        if vlan := network.segmentation_id:
            details |= {"vlan": vlan, "macvtap_source": _vlan_device(interface, vlan)}
        return Binding("macvtap", details)


def _vlan_device(interface: str, vlan: int) -> str:
    if len(name := f"{interface}.{vlan}") <= _LONGEST_NAME:
        return name
    return f"{interface[:4]}{hashlib.sha256(interface.encode()).hexdigest()[:6]}.{vlan}"
