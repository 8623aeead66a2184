"""The switch's end of a veth pair: making it, and plugging it as os-vif and libvirt would."""

import fcntl
import json
import socket
import struct
from collections.abc import Sequence
from functools import partial

from portwright.testing.namespace import Namespace
from portwright.testing.switch import SwitchDaemons
from portwright.testing.tools import wait_until

FAR_INDEX_OFFSET = 1_000_000
_SIOCGIFFLAGS, _IFF_RUNNING = 0x8913, 0x40
_IFREQ = struct.Struct("16sH22x")


class Device:
    """What wires and guests share: a device beside the switch that stands for a port."""

    def __init__(
        self, switch: SwitchDaemons, bridge: str, name: str, index: int, port_id: str | None
    ) -> None:
        self.name = name
        self.index = index
        self.port_id = port_id
        self.bridge = bridge
        self.switch = switch

    def __repr__(self) -> str:
        return f"<{self.name} for {self.port_id!r}>"

    @property
    def ofport(self) -> int:
        """The OpenFlow port number that the device has now."""
        return int(self.switch.vsctl("get", "Interface", self.name, "ofport"))

    def plug(self) -> None:
        """Add the device to its bridge; returns once the switch has it."""
        self.switch.vsctl(*plug_arguments(self))

    def unplug(self) -> None:
        """Take the device off its bridge. It can be plugged again."""
        self.switch.vsctl("del-port", self.name)


def plug_arguments(device: Device) -> list[str]:
    """The `ovs-vsctl` commands that plug a device."""
    arguments = ["--", "add-port", device.bridge, device.name]
    if device.port_id is not None:
        quoted = json.dumps(device.port_id, ensure_ascii=False)
        arguments += ["--", "set", "Interface", device.name, f"external_ids:iface-id={quoted}"]
    return arguments


def veth_command(name: str, index: int, far_name: str, far: Namespace) -> str:
    # The kernel takes up to a second to notice the carrier of a pair whose ends have equal indexes.
    peer = f"name {far_name} index {index + FAR_INDEX_OFFSET} netns {far.path}"
    return f"link add {name} index {index} up type veth peer {peer}"


def wait_for_carrier(namespace: Namespace, names: Sequence[str]) -> None:
    """Until the kernel has seen a device's carrier, it discards what the device sends."""
    with namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for name in names:
            wait_until(partial(_is_running, handle, name), f"the carrier of {name}")


def _is_running(handle: socket.socket, name: str) -> bool:
    _, flags = _IFREQ.unpack(fcntl.ioctl(handle, _SIOCGIFFLAGS, _IFREQ.pack(name.encode(), 0)))
    return bool(flags & _IFF_RUNNING)
