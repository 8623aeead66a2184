"""What sysfs says about virtual functions, their representors and their vDPA devices."""

import re
from dataclasses import dataclass
from pathlib import Path

from .errors import PlugError

_UPLINK = re.compile(r"p\d+(?:s\d+)?")
# Drivers write "vf3", "pf0vf3" or "3". A leading "c1" is another host's function, on a SmartNIC.
_REPRESENTOR = re.compile(r"(?:c0)?(?:pf(?P<pf>\d+))?(?:vf)?(?P<vf>\d+)")


@dataclass(frozen=True)
class Sysfs:
    """A reader of what sysfs, mounted at `root`, says of PCI functions and their devices."""

    root: Path = Path("/sys")

    def function(self, address: str) -> Path:
        path = self.root / "bus/pci/devices" / address
        if not path.is_dir():
            raise PlugError(f"there is no PCI function {address}")
        return path

    def has_function(self, address: str) -> bool:
        return (self.root / "bus/pci/devices" / address).is_dir()

    def driver(self, address: str) -> str | None:
        link = self.function(address) / "driver"
        return link.resolve().name if link.exists() else None

    def net_device(self, address: str) -> str:
        """A function's own net device. In switchdev mode its representors are listed beside it."""
        devices = sorted(self.function(address).glob("net/*"))
        uplinks = [path for path in devices if _UPLINK.fullmatch(read(path / "phys_port_name"))]
        if not devices:
            raise PlugError(f"PCI function {address} has no net device")
        return (uplinks or devices)[0].name

    def parent(self, address: str) -> tuple[str, int]:
        """The address of a virtual function's physical function, and its number there."""
        physical = (self.function(address) / "physfn").resolve()
        for link in physical.glob("virtfn*"):
            if link.resolve().name == address:
                return physical.name, int(link.name.removeprefix("virtfn"))
        raise PlugError(f"PCI function {address} is not a virtual function")

    def representor(self, address: str) -> str:
        physical, number = self.parent(address)
        uplink = self.net_device(physical)
        devices = self.root / "class/net"
        if not (switch := read(devices / uplink / "phys_switch_id")):
            raise PlugError(f"{uplink} is not in switchdev mode")
        for device in sorted(devices.iterdir()):
            name = _REPRESENTOR.fullmatch(read(device / "phys_port_name"))
            if not name or read(device / "phys_switch_id") != switch:
                continue
            # Both ports of a NIC may share one switch.
            if int(name["vf"]) == number and name["pf"] in (None, physical.rpartition(".")[2]):
                return device.name
        raise PlugError(f"virtual function {address} has no representor")

    def vdpa_node(self, address: str) -> str:
        for device in sorted(self.function(address).glob("*/vhost-vdpa-*")):
            return f"/dev/{device.name}"
        raise PlugError(f"PCI function {address} has no vDPA device that is bound to vhost_vdpa")

    def has(self, pattern: str) -> bool:
        return any(self.root.glob(pattern))


def read(path: Path) -> str:
    """An attribute, or nothing: a driver that lacks one fails the read."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
