"""The VIF edge of an ordinary Open vSwitch port."""

from collections.abc import Iterator

from portwright.plug import Machine, NetDevice, OvsInterface, Socket, Step, TapDevice, Vif, VifEdge


class OvsPort(VifEdge):
    """A port on the integration bridge."""

    takes = (TapDevice, NetDevice, Socket)
    filters = True

    def lacks(self, machine: Machine) -> str | None:
        return machine.lacks_ovs()

    def attach(self, vif: Vif, end: NetDevice | Socket) -> Iterator[Step]:
        mtu = vif.network.mtu
        if isinstance(end, NetDevice):
            yield OvsInterface.of(vif, end.name, awaited=end.maker == "hypervisor")
        elif end.mode == "server":
            path = {"vhost-server-path": end.path}
            yield OvsInterface.of(vif, end.name, type="dpdkvhostuserclient", options=path, mtu=mtu)
        else:
            # The switch serves a socket of the port's name, in its own directory.
            yield OvsInterface.of(vif, end.name, type="dpdkvhostuser", mtu=mtu)
