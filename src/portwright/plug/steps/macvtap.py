"""A macvtap: a tap that stands on another device, and is opened as /dev/tap<index>."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from portwright.plug.endpoints import Lower, TapDevice
from portwright.plug.transaction import Step
from portwright.plug.vif import Vif

from .links import Link, LinkSettings

_FIRST_INDEX = 1 << 30


def _index(vif: Vif, lower: str) -> int:
    """A fixed index gives the node a name that is known before the device is made."""
    digest = hashlib.sha256(f"{vif.owner}/{vif.port.mac_address}/{lower}".encode()).digest()
    return _FIRST_INDEX + int.from_bytes(digest[:4]) % (_FIRST_INDEX - 1)


def stand_on(
    vif: Vif, end: TapDevice, device: str, mode: str, vlan: int | str | None = None
) -> TapDevice:
    node = f"/dev/tap{_index(vif, device)}"
    return replace(end, maker="edge", lower=Lower(device, mode, node, vlan))


def make_macvtap(vif: Vif, end: TapDevice) -> Iterator[Step]:
    if end.maker == "edge" and end.lower:
        mode = end.lower.mode.replace("passthrough", "passthru")
        attributes = {"index": _index(vif, end.lower.name), "macvtap_mode": mode}
        yield Link(end.name, "macvtap", vif.owner, attributes, lower=end.lower.name)
        yield LinkSettings(end.name, vif.network.mtu, mac=vif.port.mac_address)
