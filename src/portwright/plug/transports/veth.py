"""The transport for containers: a pair of net devices."""

from collections.abc import Iterator

from portwright.plug import Link, LinkSettings, Machine, NetDevice, Step, Transport, Vif


class Veth(Transport):
    """A veth pair."""

    host_end = guest_end = NetDevice
    models = ()

    def lacks(self, machine: Machine) -> str | None:
        return machine.lacks_module("veth")

    def offer_host(self, vif: Vif) -> NetDevice:
        return NetDevice(vif.device("tap"))

    def offer_guest(self, vif: Vif, end: NetDevice) -> NetDevice:
        return NetDevice(vif.device("vif"))

    def make(self, vif: Vif, end: NetDevice) -> Iterator[Step]:
        yield Link(end.name, "veth", vif.owner, peer=vif.device("vif"))
        yield LinkSettings(end.name, vif.network.mtu)
