"""The VNIC edge for QEMU's own command line."""

import hashlib
import platform
import shlex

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

from .models import QEMU_DEVICES, check_model

_Properties = dict[str, str | int]

# Clear of a shell's own descriptors, and below the usual limit of 1,024 with the most queues.
_FIRST_DESCRIPTORS = range(300, 760)


class Qemu(VnicEdge):
    """Arguments for QEMU."""

    takes = (TapDevice, Socket, PciFunction, CharDevice)

    def lacks(self, machine: Machine) -> str | None:
        return machine.lacks_program(f"qemu-system-{platform.machine()}", "qemu-kvm")

    def render(self, vif: Vif, end: Endpoint) -> GuestConfig:
        check_model(vif)
        # Unique to the port, so that the arguments of several can be joined.
        number = int.from_bytes(hashlib.sha256(vif.owner.encode()).digest()[:4])
        id_ = f"net-{number:08x}"
        files = _files(vif, end, number)
        if isinstance(end, PciFunction):
            arguments = _option("-device", "vfio-pci", {"host": end.address})
        else:
            arguments = (*_backend(vif, end, id_, files), *_frontend(vif, end, id_))
        redirections = (f"{descriptor}<>{shlex.quote(path)}" for descriptor, path in files.items())
        return GuestConfig(" ".join([shlex.join(arguments), *redirections]), arguments, files)


def _files(vif: Vif, end: Endpoint, number: int) -> dict[int, str]:
    """QEMU cannot open a macvtap by name: it has to inherit it, once for each queue."""
    if not (isinstance(end, TapDevice) and end.lower):
        return {}
    first = _FIRST_DESCRIPTORS[number % len(_FIRST_DESCRIPTORS)]
    return dict.fromkeys(range(first, first + vif.options.queues), end.lower.node)


def _backend(vif: Vif, end: Endpoint, id_: str, files: dict[int, str]) -> tuple[str, ...]:
    queues: _Properties = {"queues": vif.options.queues} if vif.options.queues > 1 else {}
    if isinstance(end, Socket):
        role: _Properties = {"server": "on", "wait": "off"} if end.mode == "server" else {}
        socket = f"{id_}-socket"
        return (
            *_option("-chardev", "socket", {"id": socket, "path": end.path, **role}),
            *_option("-netdev", "vhost-user", {"id": id_, "chardev": socket, **queues}),
        )
    if isinstance(end, CharDevice):
        return _option("-netdev", "vhost-vdpa", {"id": id_, "vhostdev": end.path})
    assert isinstance(end, TapDevice)
    tap: _Properties = {"ifname": end.name, "script": "no", "downscript": "no", **queues}
    if files:
        tap = {"fds" if queues else "fd": ":".join(map(str, files))}
    return _option("-netdev", "tap", {"id": id_, **tap, **({"vhost": "on"} if end.vhost else {})})


def _frontend(vif: Vif, end: Endpoint, id_: str) -> tuple[str, ...]:
    device: _Properties = {"netdev": id_, "mac": vif.port.mac_address}
    if vif.model == "virtio":
        if (queues := vif.options.queues) > 1:
            device |= {"mq": "on", "vectors": 2 * queues + 2}
        if vif.network.mtu:
            device["host_mtu"] = vif.network.mtu
        if isinstance(end, TapDevice) and not vif.checksum_offload:
            device["csum"] = "off"
    return _option("-device", QEMU_DEVICES[vif.model], device)


def _option(flag: str, kind: str, properties: _Properties) -> tuple[str, ...]:
    """In a value, QEMU reads two commas as one."""
    pairs = (f"{key}={str(value).replace(',', ',,')}" for key, value in properties.items())
    return flag, ",".join([kind, *pairs])
