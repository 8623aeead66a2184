"""Steps on SR-IOV virtual functions. A physical function is never touched."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from portwright.plug.errors import PlugError
from portwright.plug.machine import Machine
from portwright.plug.sysfs import Sysfs, read
from portwright.plug.transaction import Changes, Step

from .links import LinkSettings
from .ovs import OvsInterface

_VFIO = "vfio-pci"
_UNSET = {"mac": "00:00:00:00:00:00", "vlan": 0, "trusted": False}


def _refuse_in_use(sysfs: Sysfs, address: str) -> None:
    """Unbinding would block until the guest lets go, and losing its VLAN would expose it."""
    if sysfs.driver(address) == _VFIO and read(sysfs.function(address) / "enable") not in ("", "0"):
        raise PlugError("a guest is still using it")


@dataclass(frozen=True)
class VfSetting(Step):
    """One thing that the NIC enforces on a virtual function."""

    address: str
    field: Literal["mac", "vlan", "trusted"]
    value: str | int | bool

    def __str__(self) -> str:
        return f"{self.field} setting of {self.address}"

    async def apply(self, machine: Machine, changes: Changes) -> None:
        if (old := await self._get(machine)) != self.value:
            what = f"set {self.field} of {self.address} to {self.value}"
            changes.about_to(what, partial(self._set, machine, old))
            await self._set(machine, self.value)
            if await self._get(machine) != self.value:
                raise PlugError("the NIC's driver ignored it")

    async def remove(self, machine: Machine) -> bool:
        if not machine.sysfs.has_function(self.address):
            return False
        # Any other value is somebody else's by now.
        if self.value == _UNSET[self.field] or await self._get(machine) != self.value:
            return False
        _refuse_in_use(machine.sysfs, self.address)
        await self._set(machine, _UNSET[self.field])
        return True

    async def _get(self, machine: Machine) -> object:
        return getattr(await machine.links.virtual_function(*self._place(machine)), self.field)

    async def _set(self, machine: Machine, value: object) -> None:
        await machine.links.change_virtual_function(*self._place(machine), self.field, value)

    def _place(self, machine: Machine) -> tuple[str, int]:
        physical, number = machine.sysfs.parent(self.address)
        return machine.sysfs.net_device(physical), number


@dataclass(frozen=True)
class VfioBinding(Step):
    """A virtual function is bound to vfio-pci. Removal gives it back to its usual driver."""

    address: str

    def __str__(self) -> str:
        return f"vfio binding of {self.address}"

    async def apply(self, machine: Machine, changes: Changes) -> None:
        sysfs = machine.sysfs
        sysfs.parent(self.address)
        if sysfs.driver(self.address) == _VFIO:
            return
        if not sysfs.has(f"bus/pci/drivers/{_VFIO}"):
            raise PlugError(f"the kernel module {_VFIO} is not loaded")
        if not (sysfs.function(self.address) / "iommu_group").exists():
            raise PlugError("it has no IOMMU group; turn the IOMMU on")
        changes.about_to(f"bind {self.address} to {_VFIO}", partial(self.remove, machine))
        self._rebind(sysfs, _VFIO)
        if sysfs.driver(self.address) != _VFIO:
            raise PlugError(f"{_VFIO} did not take it")

    async def remove(self, machine: Machine) -> bool:
        sysfs = machine.sysfs
        if not sysfs.has_function(self.address):
            return False
        function, is_bound = sysfs.function(self.address), sysfs.driver(self.address) == _VFIO
        if not is_bound and read(function / "driver_override") != _VFIO:
            return False
        _refuse_in_use(sysfs, self.address)
        self._rebind(sysfs, "\n")
        return True

    def _rebind(self, sysfs: Sysfs, override: str) -> None:
        function = sysfs.function(self.address)
        (function / "driver_override").write_text(override)
        if sysfs.driver(self.address):
            (function / "driver/unbind").write_text(self.address)
        (sysfs.root / "bus/pci/drivers_probe").write_text(self.address)


@dataclass(frozen=True)
class Representor(Step):
    """A function's representor is up and on the switch, under whatever name it has at the time."""

    address: str
    interface: OvsInterface
    mtu: int | None

    def __str__(self) -> str:
        return f"representor of {self.address}"

    async def apply(self, machine: Machine, changes: Changes) -> None:
        name = machine.sysfs.representor(self.address)
        # On the switch first: a representor that is up and on no bridge leads to the host's stack.
        await replace(self.interface, name=name).apply(machine, changes)
        await LinkSettings(name, self.mtu).apply(machine, changes)

    async def remove(self, machine: Machine) -> bool:
        # The function, and with it the representor's name, may be gone.
        names = await self.interface.names_on_switch(await machine.ovsdb())
        for name in names:
            if link := await machine.links.find(name):
                await machine.links.change(link, state="down")
            await replace(self.interface, name=name).remove(machine)
        return bool(names)
