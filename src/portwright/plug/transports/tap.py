"""The transport in which the hypervisor reads and writes a tap."""

import os
from collections.abc import Iterator

from portwright.plug import Link, LinkSettings, Machine, Step, TapDevice, Transport, Vif


class Tap(Transport):
    """A tap device."""

    host_end = guest_end = TapDevice

    def lacks(self, machine: Machine) -> str | None:
        return machine.lacks_node("/dev/net/tun")

    def offer_host(self, vif: Vif) -> TapDevice:
        # Only an OVS port can wait for its device, and Nova lets it unless it is told not to.
        can_wait = vif.binding.vif_type == "ovs" and not vif.details.vif_edge
        ahead = not can_wait or bool(vif.binding.vif_details.get("ovs_create_tap"))
        return TapDevice(vif.device("tap"), ahead=ahead)

    def make(self, vif: Vif, end: TapDevice) -> Iterator[Step]:
        user = vif.options.user
        flags = {"no_pi": 1, "one_queue": 0, "vnet_hdr": 0, "multi_queue": vif.options.queues > 1}
        # Anyone could open a tap that has no owner, and speak as the port.
        attributes = {"mode": "tap", "ifr": flags, "uid": os.geteuid() if user is None else user}
        yield Link(end.name, "tuntap", vif.owner, attributes)
        yield LinkSettings(end.name, vif.network.mtu)
