"""The step that hands a net device to another network namespace."""

import ctypes
import fcntl
import os
import socket
import struct
from array import array
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from portwright.plug.errors import PlugError
from portwright.plug.machine import Machine
from portwright.plug.netlink import Links
from portwright.plug.transaction import Changes, Step

_CLONE_NEWNET = 0x40000000
_SIOCETHTOOL, _ETHTOOL_STXCSUM = 0x8946, 0x17
_IFREQ_SIZE = 40
_OWN = "/proc/thread-self/ns/net"


@dataclass(frozen=True)
class MovedDevice(Step):
    """The step that moves a device into a guest's network namespace.

    `device` stands in `namespace` as `interface`, and is up. It goes when its peer does.
    """

    device: str
    namespace: str
    interface: str
    owner: str
    mac: str
    mtu: int | None
    checksum_offload: bool

    def __str__(self) -> str:
        return f"{self.interface} in {self.namespace}"

    async def apply(self, machine: Machine, changes: Changes) -> None:
        with _opened(self.namespace) as namespace:
            with _inside(namespace):
                inside, handle = Links(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            with closing(inside), handle:
                await self._move(machine.links, inside, namespace, changes)
                if not self.checksum_offload:
                    _fill_in_checksums(handle, self.interface)

    async def remove(self, machine: Machine) -> bool:
        return False

    async def _move(self, here: Links, inside: Links, namespace: int, changes: Changes) -> None:
        if there := await inside.find(self.interface):
            if there.alias != self.owner:
                raise PlugError("the namespace already has a device of that name")
            if self.mtu not in (None, there.mtu):
                what = f"set the MTU of {self} to {self.mtu}"
                changes.about_to(what, partial(self._set_mtu, there.mtu))
                await inside.change(there, mtu=self.mtu)
            return
        link = await here.require(self.device)
        changes.about_to(f"move {self.device} to {self}", self._move_back)
        # One request, so that the device is either here, or there and marked.
        await here.change(
            link,
            net_ns_fd=namespace,
            ifname=self.interface,
            ifalias=self.owner,
            address=self.mac,
            mtu=self.mtu or link.mtu,
            state="up",
        )

    async def _set_mtu(self, mtu: int) -> None:
        with closing(self._links_inside()) as inside:
            await inside.change(await inside.require(self.interface), mtu=mtu)

    async def _move_back(self) -> None:
        with closing(self._links_inside()) as inside, _opened(_OWN) as home:
            if (link := await inside.find(self.interface)) and link.alias == self.owner:
                await inside.change(link, net_ns_fd=home, ifname=self.device)

    def _links_inside(self) -> Links:
        with _opened(self.namespace) as namespace, _inside(namespace):
            return Links()


@contextmanager
def _opened(path: str) -> Iterator[int]:
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise PlugError(f"cannot open the namespace: {error.strerror}") from error
    with file:
        yield file.fileno()


@contextmanager
def _inside(namespace: int) -> Iterator[None]:
    """Sockets made in this block belong to the namespace. Nothing in it may await."""
    with _opened(_OWN) as home:
        _enter(namespace)
        try:
            yield
        finally:
            _enter(home)


def _enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, _CLONE_NEWNET):
        raise PlugError(
            f"cannot enter it as a network namespace: {os.strerror(ctypes.get_errno())}"
        )


def _fill_in_checksums(handle: socket.socket, interface: str) -> None:
    command = array("I", [_ETHTOOL_STXCSUM, 0])
    request = struct.pack("16sP", interface.encode(), command.buffer_info()[0])
    fcntl.ioctl(handle, _SIOCETHTOOL, request.ljust(_IFREQ_SIZE, b"\0"))
