"""The VIF edge of plain SR-IOV: the NIC's embedded bridge switches by each VF's MAC and VLAN."""

from collections.abc import Iterator
from dataclasses import replace

from portwright.binding import VebDetails, read_profile
from portwright.plug import Endpoint, Machine, PciFunction, Step, TapDevice, Vif, VifEdge
from portwright.plug.steps.macvtap import make_macvtap, stand_on
from portwright.plug.steps.pci import VfSetting


class NicVeb(VifEdge):
    """A virtual function on its NIC's embedded bridge."""

    takes = (PciFunction, TapDevice)

    def lacks(self, machine: Machine) -> str | None:
        found = machine.sysfs.has("bus/pci/devices/*/physfn")
        return None if found else "no SR-IOV virtual functions"

    def place(self, vif: Vif, end: PciFunction | TapDevice) -> Endpoint:
        vlan = vif.read(VebDetails).vlan
        if isinstance(end, PciFunction):
            return replace(end, vlan=vlan)
        return stand_on(vif, end, vif.sysfs.net_device(vif.pci_slot), "passthrough", vlan)

    def prepare(self, vif: Vif, end: PciFunction | TapDevice) -> Iterator[Step]:
        yield VfSetting(vif.pci_slot, "vlan", int(vif.read(VebDetails).vlan))
        yield VfSetting(vif.pci_slot, "mac", vif.port.mac_address)
        yield VfSetting(vif.pci_slot, "trusted", read_profile(vif.port).is_trusted)
        if isinstance(end, TapDevice):
            yield from make_macvtap(vif, end)
