"""The transport in which a NIC serves the guest's virtio queues. The operator makes the device."""

from portwright.plug import CharDevice, Machine, PciFunction, Transport, Vif


class Vdpa(Transport):
    """A virtual function that speaks virtio."""

    host_end = PciFunction
    guest_end = CharDevice
    models = ("virtio",)

    def lacks(self, machine: Machine) -> str | None:
        found = machine.sysfs.has("bus/vdpa/devices/*/vhost-vdpa-*")
        return None if found else "no vDPA device bound to vhost_vdpa"

    def offer_host(self, vif: Vif) -> PciFunction:
        return PciFunction(vif.pci_slot)

    def offer_guest(self, vif: Vif, end: PciFunction) -> CharDevice:
        return CharDevice(vif.sysfs.vdpa_node(end.address))
