"""Binds a port to the Linux bridge that the operator keeps for its flat network."""

from portwright.binding import Binding, Declined, Driver
from portwright.model import Network, Port


class LinuxBridgeDriver(Driver):
    """The driver for the bridges in `linux_bridges`."""

    def bind(self, port: Port, network: Network) -> Binding:
        if network.network_type != "flat":
            raise Declined(f"binds flat networks, not {network.network_type}")
        physical = network.physical_network or ""
        if (bridge := self.host.settings.linux_bridges.get(physical)) is None:
            raise Declined(f"physical network {physical} is not in linux_bridges")
        details = {"connectivity": "l2", "port_filter": False, "bridge_name": bridge}
        return Binding("bridge", details)
