"""The VIF edge for `ovs_hybrid_plug`: a Linux bridge of the port's own, and a veth pair to OVS."""

from collections.abc import Iterator
from dataclasses import replace

from portwright.plug import (
    Link,
    LinkSettings,
    Machine,
    NetDevice,
    OvsInterface,
    Step,
    TapDevice,
    Vif,
    VifEdge,
)

# With no ageing the bridge is a hub, and cannot hold on to where a migrated guest's MAC once was.
_HUB = {"br_stp_state": 0, "br_forward_delay": 0, "br_ageing_time": 0, "br_mcast_snooping": 0}


class OvsHybrid(VifEdge):
    """A port on the integration bridge, behind a Linux bridge."""

    takes = (TapDevice, NetDevice)
    filters = True

    def lacks(self, machine: Machine) -> str | None:
        return machine.lacks_ovs() or machine.lacks_module("bridge")

    def place(self, vif: Vif, end: NetDevice) -> NetDevice:
        return replace(end, bridge=vif.device("qbr"))

    def prepare(self, vif: Vif, end: NetDevice) -> Iterator[Step]:
        bridge, near, far = map(vif.device, ("qbr", "qvb", "qvo"))
        mtu = vif.network.mtu
        yield Link(bridge, "bridge", vif.owner, _HUB)
        yield Link(far, "veth", vif.owner, peer=near)
        yield LinkSettings(near, mtu, bridge)
        yield LinkSettings(far, mtu)
        yield LinkSettings(bridge, mtu)
        yield OvsInterface.of(vif, far)

    def attach(self, vif: Vif, end: NetDevice) -> Iterator[Step]:
        if end.maker != "hypervisor":
            yield LinkSettings(end.name, bridge=end.bridge)
