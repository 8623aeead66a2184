"""The VIF edge of a Linux bridge, which the operator makes and keeps."""

from collections.abc import Iterator
from dataclasses import replace

from portwright.binding import BridgeDetails, device_name
from portwright.plug import LinkSettings, Machine, NetDevice, Step, TapDevice, Vif, VifEdge
from portwright.plug.steps.links import Existing


class LinuxBridge(VifEdge):
    """A port on a Linux bridge."""

    takes = (TapDevice, NetDevice)

    def lacks(self, machine: Machine) -> str | None:
        return machine.lacks_module("bridge")

    def place(self, vif: Vif, end: NetDevice) -> NetDevice:
        return replace(end, bridge=_bridge(vif))

    def prepare(self, vif: Vif, end: NetDevice) -> Iterator[Step]:
        yield Existing(_bridge(vif), "bridge")

    def attach(self, vif: Vif, end: NetDevice) -> Iterator[Step]:
        if end.maker != "hypervisor":
            yield LinkSettings(end.name, bridge=end.bridge)


def _bridge(vif: Vif) -> str:
    return vif.read(BridgeDetails).bridge_name or device_name("brq", vif.network.id)
