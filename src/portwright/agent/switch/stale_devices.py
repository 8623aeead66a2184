"""Makes a userspace switch let go of a device that was deleted, as the kernel's datapath does.

That switch keeps the dead device's socket and ofport. So the port would stay up, and a tap that is
made again under the same name, as at a guest's reboot, would never pass a packet.

The switch closes a device when its interface's type changes. So the interface gets a type that does
not exist, and then its own again. The switch opens the device anew, now or whenever it returns.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress

from portwright.ovsdb import Interface, OvsdbError
from portwright.ovsdb.notation import update

from .connection import Switch

log = logging.getLogger(__name__)

# It says what is going on, so an agent that starts between the two changes makes the second.
REOPENING = "portwright-reopening"
_RETRY = 0.5


class StaleDevices:
    """The interfaces whose type is due to change, and the task that changes it."""

    def __init__(self, switch: Switch) -> None:
        self._switch = switch
        self._types: dict[str, str] = {}
        self._due = asyncio.Event()

    def notice(self, changes: Mapping[str, Interface | None]) -> None:
        """Call it while the switch's `devices` still has the interfaces as they were."""
        if self._switch.datapath == "system":
            return
        for name, new in changes.items():
            if new is None:
                continue
            if new.type == REOPENING and new.ofport is None:
                self._types[new.uuid] = ""
            elif _is_stale(self._switch.devices.interfaces.get(name), new):
                log.info("device %s was deleted, so the switch is told to reopen it", name)
                self._types[new.uuid] = REOPENING
        if self._types:
            self._due.set()

    async def keep(self) -> None:
        """Runs until it is cancelled."""
        while await self._due.wait():
            self._due.clear()
            types, self._types = self._types, {}
            rows = ((["_uuid", "==", ["uuid", uuid]], type_) for uuid, type_ in types.items())
            changes = [update("Interface", [row], {"type": type_}) for row, type_ in rows]
            with suppress(ConnectionError, OvsdbError):
                await self._switch.database.transact(*changes)
                continue
            self._types = types | self._types
            self._due.set()
            await asyncio.sleep(_RETRY)


def _is_stale(old: Interface | None, new: Interface) -> bool:
    """Whether the switch has kept a port's device open that is gone, or has been replaced."""
    if new.iface_id is None or new.ofport is None or new.type not in ("", "system"):
        return False
    if old is None or old.uuid != new.uuid:
        return new.ifindex == 0
    return old.ofport is not None and bool(old.ifindex) and new.ifindex not in (None, old.ifindex)
