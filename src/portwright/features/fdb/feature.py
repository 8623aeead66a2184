"""Keeps the local ports' MACs in the address filters of NICs that also have virtual functions.

Such a NIC switches between its functions by itself, and sends a frame for a MAC that it does not
know to the wire. So a guest on a virtual function reaches a port behind the physical function only
if the NIC is told that port's MAC.
"""

import asyncio
import errno
import socket
from collections import Counter
from contextlib import closing
from importlib import import_module
from typing import Any, Literal, NamedTuple

from portwright.feature import Context, Feature, StateView
from portwright.pipeline import BoundPort, Settings

# A NIC that is made again, as when its driver is reloaded, has forgotten its entries.
REPAIR_INTERVAL = 30.0
# Other owners, such as a router's gateway, may have the same MAC on several hosts.
_OWNERS = ("compute:", "network:router_interface", "network:dhcp")
_ALREADY_SO = {"add": (errno.EEXIST,), "del": (errno.ENOENT, errno.ENODEV)}


class FdbSettings(Settings, frozen=True):
    """The settings of the `fdb` feature.

    `devices` are the shared NICs of each physical network.
    """

    devices: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  (msgspec copies it)


class Entry(NamedTuple):
    """One MAC in one NIC's filter."""

    device: str
    mac: str


class Fdb(Feature):
    """Tells shared NICs the MACs of this host's ports. It has no flows."""

    name = "fdb"
    settings_type = FdbSettings
    settings: FdbSettings
    neutron = "portwright.features.fdb.neutron:FdbAdapter"

    def __init__(self, settings: FdbSettings | None = None) -> None:
        super().__init__(settings)
        self._of_port: dict[str, list[Entry]] = {}
        # Two networks on one wire may use the same MAC.
        self._users: Counter[Entry] = Counter()
        self._failures: dict[Entry, str] = {}

    def entries(self, port: BoundPort) -> list[Entry]:
        owner = port.port.device_owner
        if owner and not owner.startswith(_OWNERS):
            return []
        devices = self.settings.devices.get(port.network.physical_network or "", ())
        return [Entry(device, port.port.mac_address) for device in devices]

    def status(self, state: StateView) -> list[str]:
        counts = Counter((entry.device, cause) for entry, cause in self._failures.items())
        return [f"{device} lacks {n} of its MACs: {cause}" for (device, cause), n in counts.items()]

    async def run(self, context: Context) -> None:
        # It is large: on the agent's thread, every port would wait for it.
        pyroute2 = await asyncio.to_thread(import_module, "pyroute2")
        loop = asyncio.get_running_loop()
        repair_at = loop.time() + REPAIR_INTERVAL
        with closing(pyroute2.AsyncIPRoute(groups=0)) as netlink:
            while True:
                try:
                    async with asyncio.timeout_at(repair_at):
                        changed = await context.changed()
                except TimeoutError:
                    repair_at = loop.time() + REPAIR_INTERVAL
                    for entry in list(self._users):
                        await self._write(netlink, "add", entry, context)
                    continue
                for id_ in (id_ for kind, id_ in changed if kind == "ports"):
                    await self._follow(netlink, id_, context)

    async def _follow(self, netlink: Any, port_id: str, context: Context) -> None:
        port = context.ports.get(port_id)
        old, new = self._of_port.pop(port_id, []), self.entries(port) if port else []
        if new:
            self._of_port[port_id] = new
        self._users.update(new)
        self._users.subtract(old)
        for entry in set(new) - set(old):
            await self._write(netlink, "add", entry, context)
        for entry in old:
            if not self._users[entry]:
                del self._users[entry]
                await self._write(netlink, "del", entry, context)

    async def _write(
        self, netlink: Any, command: Literal["add", "del"], entry: Entry, context: Context
    ) -> None:
        from pyroute2 import NetlinkError

        earlier = self._failures.pop(entry, None)
        try:
            index = socket.if_nametoindex(entry.device)
            await netlink.fdb(command, ifindex=index, lladdr=entry.mac)
            return
        except OSError:
            code, cause = errno.ENODEV, "no such device"
        except NetlinkError as error:
            code, cause = error.code, str(error.args[-1])
        if code in _ALREADY_SO[command]:
            return
        if command == "add":
            self._failures[entry] = cause
        if cause != earlier:
            context.log.warning("cannot %s %s on %s: %s", command, entry.mac, entry.device, cause)
