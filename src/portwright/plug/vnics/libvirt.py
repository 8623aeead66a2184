"""The VNIC edge for libvirt: one `<interface>`, as Nova writes it for a KVM guest."""

import re
from collections.abc import Callable
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from portwright.plug import (
    CharDevice,
    Endpoint,
    GuestConfig,
    Machine,
    PciFunction,
    Socket,
    TapDevice,
    Vif,
    VnicEdge,
)

from .models import check_model


class Libvirt(VnicEdge):
    """An <interface> for a libvirt domain."""

    takes = (TapDevice, Socket, PciFunction, CharDevice)

    def lacks(self, machine: Machine) -> str | None:
        return machine.lacks_program("virsh")

    def makes(self, end: Endpoint) -> bool:
        if isinstance(end, TapDevice):
            return bool(end.bridge or end.lower) or not end.ahead
        return isinstance(end, PciFunction)

    def render(self, vif: Vif, end: Endpoint) -> GuestConfig:
        check_model(vif)
        interface = Element("interface")
        SubElement(interface, "mac", address=vif.port.mac_address)
        if isinstance(end, TapDevice | Socket):  # Hardware is its own model.
            SubElement(interface, "model", type=vif.model)
        _driver(interface, vif, end)
        _BACKENDS[type(end)](interface, vif, end)
        indent(interface)
        return GuestConfig(tostring(interface, encoding="unicode"))


def _driver(interface: Element, vif: Vif, end: Endpoint) -> None:
    """With no name here, libvirt takes vhost-net where it can."""
    driver, queues = Element("driver"), vif.options.queues
    is_tap = isinstance(end, TapDevice)
    if isinstance(end, TapDevice) and (end.vhost or queues > 1):
        driver.set("name", "vhost" if end.vhost else "qemu")
    if queues > 1:
        driver.set("queues", str(queues))
    # Only if the binding says so: for Neutron's own bindings, this stays what Nova writes.
    if vif.details.checksum_offload is False and is_tap and vif.model == "virtio":
        SubElement(driver, "host", csum="off")
    if driver.attrib or len(driver):
        interface.append(driver)


def _tap(interface: Element, vif: Vif, end: TapDevice) -> None:
    if end.lower:
        interface.set("type", "direct")
        SubElement(interface, "source", dev=end.lower.name, mode=end.lower.mode)
        _vlan(interface, end.lower.vlan)
        return
    interface.set("type", "bridge" if end.bridge else "ethernet")
    if end.bridge:
        SubElement(interface, "source", bridge=end.bridge)
    if vif.network.mtu:
        SubElement(interface, "mtu", size=str(vif.network.mtu))
    target = SubElement(interface, "target", dev=end.name)
    if end.maker != "hypervisor":
        target.set("managed", "no")


def _socket(interface: Element, vif: Vif, end: Socket) -> None:
    interface.set("type", "vhostuser")
    SubElement(interface, "source", type="unix", mode=end.mode, path=end.path)
    SubElement(interface, "target", dev=end.name)


def _pci_function(interface: Element, vif: Vif, end: PciFunction) -> None:
    interface.attrib |= {"type": "hostdev", "managed": "yes"}
    numbers = (f"0x{number}" for number in re.split("[:.]", end.address))
    address = dict(zip(("domain", "bus", "slot", "function"), numbers, strict=True))
    SubElement(SubElement(interface, "source"), "address", {"type": "pci", **address})
    _vlan(interface, end.vlan)


def _vdpa(interface: Element, vif: Vif, end: CharDevice) -> None:
    interface.set("type", "vdpa")
    SubElement(interface, "source", dev=end.path)


def _vlan(interface: Element, vlan: int | str | None) -> None:
    if vlan:
        SubElement(SubElement(interface, "vlan"), "tag", id=str(vlan))


_BACKENDS: dict[type[Endpoint], Callable[[Element, Vif, Any], None]] = {
    TapDevice: _tap,
    Socket: _socket,
    PciFunction: _pci_function,
    CharDevice: _vdpa,
}
