"""Steps on net devices.

A device that we make bears its port's mark as its alias, and only a marked device is ever deleted.
The kernel takes no alias at creation, so a device is made under a name that only its port can have,
and gets its mark and its real name in one request. No crash can leave it unrecognisable.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from portwright.plug.errors import PlugError
from portwright.plug.machine import Machine
from portwright.plug.netlink import LinkState
from portwright.plug.transaction import Changes, Step

# Keep the host's own stack from hearing a guest: on the userspace datapath it sees every frame
# before the firewall does. With no address on the device, the reverse path check drops all IPv4.
_DEAF = {"ipv6/conf/{}/disable_ipv6": "1", "ipv4/conf/{}/rp_filter": "1"}


@dataclass(frozen=True)
class Link(Step):
    """A device of the port's own. `owner` is `Vif.owner`; `attributes` are pyroute2's.

    `lower` is the device that it stands on, and `peer` the other end of a veth pair.
    """

    name: str
    kind: str
    owner: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
    lower: str | None = None
    peer: str | None = None

    def __str__(self) -> str:
        return f"{'tap' if self.kind in ('tuntap', 'tun') else self.kind} {self.name}"

    async def apply(self, machine: Machine, changes: Changes) -> None:
        links = machine.links
        if link := await links.find(self.name):
            self._recognise(link)
            return
        attributes = dict(self.attributes)
        if self.lower:
            attributes["link"] = (await links.require(self.lower)).index
        if self.peer:
            attributes["peer"] = self.peer
        changes.about_to(f"create {self}", partial(self.remove, machine))
        await self.remove(machine)
        await links.add(self._draft, self.kind, **attributes)
        for device in filter(None, (self._draft, self.peer)):
            _deafen(device)
        await links.change(await links.require(self._draft), ifname=self.name, ifalias=self.owner)
        changes.new_devices.add(self.name)

    async def remove(self, machine: Machine) -> bool:
        removed = False
        for name in (self._draft, self.name):
            link = await machine.links.find(name)
            if link and (name == self._draft or link.alias == self.owner):
                await machine.links.delete(link)
                removed = True
        return removed

    @property
    def _draft(self) -> str:
        return "pw" + hashlib.sha256(f"{self.owner}/{self.name}".encode()).hexdigest()[:13]

    def _recognise(self, link: LinkState) -> None:
        if link.alias != self.owner:
            mark = f" (it is marked '{link.alias}')" if link.alias else ""
            raise PlugError(f"a device of that name exists, and was not made for this port{mark}")
        if link.kind != {"tuntap": "tun"}.get(self.kind, self.kind):
            raise PlugError(f"the port's device is a {link.kind}; unplug it first")


def _deafen(device: str) -> None:
    for setting, value in _DEAF.items():
        with suppress(FileNotFoundError):  # a kernel without IPv6
            Path("/proc/sys/net", setting.format(device)).write_text(value)


@dataclass(frozen=True)
class LinkSettings(Step):
    """The step that sets up a device.

    A device is up, with this MTU and MAC, in this Linux bridge. None leaves a setting alone.

    Unplugging does not reset them: they go with the device.
    """

    name: str
    mtu: int | None = None
    bridge: str | None = None
    mac: str | None = None

    def __str__(self) -> str:
        return f"settings of {self.name}"

    async def apply(self, machine: Machine, changes: Changes) -> None:
        link = await machine.links.require(self.name)
        master = (await machine.links.require(self.bridge)).index if self.bridge else None
        settings = (
            ("mtu", link.mtu, self.mtu, f"set the MTU of {self.name} to {self.mtu}"),
            ("address", link.address, self.mac, f"set the MAC of {self.name} to {self.mac}"),
            ("master", link.master, master, f"add {self.name} to bridge {self.bridge}"),
            ("state", "up" if link.up else "down", "up", f"bring {self.name} up"),
        )
        for key, old, new, what in settings:
            if new is not None and new != old:
                changes.about_to(what, partial(machine.links.change, link, **{key: old}))
                await machine.links.change(link, **{key: new})

    async def remove(self, machine: Machine) -> bool:
        return False


@dataclass(frozen=True)
class Existing(Step):
    """A device that the operator keeps is there, and with `kind`, is of that kind."""

    name: str
    kind: str | None = None

    def __str__(self) -> str:
        return f"{self.kind or 'device'} {self.name}"

    async def apply(self, machine: Machine, changes: Changes) -> None:
        link = await machine.links.require(self.name)
        if self.kind and link.kind != self.kind:
            raise PlugError(f"it is a {link.kind or 'physical device'}")

    async def remove(self, machine: Machine) -> bool:
        return False


@dataclass(frozen=True)
class SharedVlan(Step):
    """A VLAN device. It outlives the port, as other guests may stand on it."""

    name: str
    lower: str
    vlan: int

    def __str__(self) -> str:
        return f"VLAN device {self.name}"

    async def apply(self, machine: Machine, changes: Changes) -> None:
        lower = await machine.links.require(self.lower)
        if link := await machine.links.find(self.name):
            if (link.lower, link.data.get("IFLA_VLAN_ID")) != (lower.index, self.vlan):
                raise PlugError(f"it exists, and is not VLAN {self.vlan} of {self.lower}")
            return
        changes.about_to(f"create {self}", partial(self._delete, machine))
        await machine.links.add(self.name, "vlan", link=lower.index, vlan_id=self.vlan)
        _deafen(self.name)

    async def remove(self, machine: Machine) -> bool:
        return False

    async def _delete(self, machine: Machine) -> None:
        if link := await machine.links.find(self.name):
            await machine.links.delete(link)
