"""The VIF edge that stands the guest's tap directly on a host interface, or on a VLAN of it."""

from collections.abc import Iterator

from portwright.binding import MacvtapDetails
from portwright.plug import LinkSettings, Machine, Step, TapDevice, Vif, VifEdge
from portwright.plug.steps.links import Existing, SharedVlan
from portwright.plug.steps.macvtap import make_macvtap, stand_on


class Macvtap(VifEdge):
    """A macvtap on a host interface."""

    takes = (TapDevice,)

    def lacks(self, machine: Machine) -> str | None:
        return machine.lacks_module("macvtap")

    def place(self, vif: Vif, end: TapDevice) -> TapDevice:
        details = vif.read(MacvtapDetails)
        return stand_on(vif, end, details.macvtap_source, details.macvtap_mode)

    def prepare(self, vif: Vif, end: TapDevice) -> Iterator[Step]:
        details = vif.read(MacvtapDetails)
        if vlan := int(details.vlan or 0):
            yield SharedVlan(details.macvtap_source, details.physical_interface, vlan)
            yield LinkSettings(details.macvtap_source)
        else:
            yield Existing(details.macvtap_source)
        yield from make_macvtap(vif, end)
