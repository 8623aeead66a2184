"""Acme's NICs switch in hardware. Each lane of one shows as a bridge, which guests' devices join.

That is all that differs, so that is all there is here: taps, vhost-net, veth pairs, libvirt, QEMU,
undoing and unplugging are Portwright's.
"""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct

from portwright.binding import Binding, Declined, Driver
from portwright.model import Network, Port
from portwright.plug import LinkSettings, Machine, NetDevice, Step, TapDevice, Vif, VifEdge


class AcmeKeys(Struct):
    """Our own key in `binding:vif_details`."""

    acme_lane: Annotated[int, Meta(ge=0, le=63)]


class AcmeDriver(Driver):
    """Binds the networks that `[binding.options.acme]` gives a lane."""

    def bind(self, port: Port, network: Network) -> Binding:
        lane = self.host.settings.options.get("acme", {}).get(network.id)
        if lane is None:
            raise Declined(f"network {network.id} has no lane")
        # Nova too makes a tap for this type, and leaves the rest to others.
        return Binding("tap", {"vif_edge": "acme", "acme_lane": lane})


class AcmeEdge(VifEdge):
    """A port on a lane of an Acme NIC."""

    takes = (TapDevice, NetDevice)

    def lacks(self, machine: Machine) -> str | None:
        return None if machine.sysfs.has("class/net/acme*") else "no Acme NIC"

    def attach(self, vif: Vif, end: NetDevice) -> Iterator[Step]:
        yield LinkSettings(end.name, bridge=f"acme{vif.read(AcmeKeys).acme_lane}")
