"""The NIC models that QEMU emulates, which libvirt names too."""

from portwright.plug import Misfit, Vif

QEMU_DEVICES = {
    "virtio": "virtio-net-pci",
    "e1000": "e1000",
    "e1000e": "e1000e",
    "igb": "igb",
    "ne2k_pci": "ne2k_pci",
    "pcnet": "pcnet",
    "rtl8139": "rtl8139",
    "vmxnet3": "vmxnet3",
}


def check_model(vif: Vif) -> None:
    if vif.model not in QEMU_DEVICES:
        raise Misfit(f"unknown model '{vif.model}'; there are {', '.join(QEMU_DEVICES)}")
    if vif.options.queues > 1 and vif.model != "virtio":
        raise Misfit(f"{vif.options.queues} queues do not fit model {vif.model}; virtio has them")
