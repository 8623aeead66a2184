"""The transport that gives the guest a virtual function itself."""

from collections.abc import Iterator

from portwright.plug import Machine, PciFunction, Step, Transport, Vif
from portwright.plug.steps.pci import VfioBinding, VfSetting


class Vfio(Transport):
    """PCI passthrough of a virtual function."""

    host_end = guest_end = PciFunction
    models = ()

    def lacks(self, machine: Machine) -> str | None:
        if not machine.sysfs.has("kernel/iommu_groups/*"):
            return "no IOMMU"
        return machine.lacks_module("vfio_pci")

    def offer_host(self, vif: Vif) -> PciFunction:
        return PciFunction(vif.pci_slot)

    def make(self, vif: Vif, end: PciFunction) -> Iterator[Step]:
        # The guest's driver learns its address from the NIC.
        yield VfSetting(end.address, "mac", vif.port.mac_address)
        yield VfioBinding(end.address)
