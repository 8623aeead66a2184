"""The VIF edge of hardware offload: the NIC switches, by the flows of the VF's representor."""

from collections.abc import Iterator

from portwright.plug import Machine, OvsInterface, PciFunction, Step, Vif, VifEdge
from portwright.plug.steps.pci import Representor
from portwright.plug.sysfs import read


class OvsRepresentor(VifEdge):
    """A virtual function's representor on the integration bridge."""

    takes = (PciFunction,)
    filters = True

    def lacks(self, machine: Machine) -> str | None:
        switches = map(read, machine.sysfs.root.glob("class/net/*/phys_switch_id"))
        return machine.lacks_ovs() or (None if any(switches) else "no NIC in switchdev mode")

    def prepare(self, vif: Vif, end: PciFunction) -> Iterator[Step]:
        yield Representor(end.address, OvsInterface.of(vif, name=""), vif.network.mtu)
