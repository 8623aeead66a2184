"""The VNIC edge for containers. It sets no addresses: the guest takes a lease, as any other."""

import re
from collections.abc import Iterator

from portwright.binding.names import DEVICE_PATTERN
from portwright.plug import GuestConfig, Misfit, NetDevice, Step, Vif, VnicEdge
from portwright.plug.steps.namespaces import MovedDevice


class Netns(VnicEdge):
    """An interface in a network namespace."""

    takes = (NetDevice,)

    def render(self, vif: Vif, end: NetDevice) -> GuestConfig:
        if not vif.options.namespace:
            raise Misfit("VNIC edge netns needs a namespace")
        if not re.match(DEVICE_PATTERN, vif.options.interface):
            raise Misfit(f"interface '{vif.options.interface}' is not a legal device name")
        return GuestConfig(vif.options.interface)

    def hand_over(self, vif: Vif, end: NetDevice) -> Iterator[Step]:
        yield MovedDevice(
            end.name,
            str(vif.options.namespace),
            vif.options.interface,
            vif.owner,
            vif.port.mac_address,
            vif.network.mtu,
            vif.checksum_offload,
        )
