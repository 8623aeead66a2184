"""Keeps a mapped physical bridge a plain learning switch between its NIC and our patch port.

Frames cross the patch with the wire's own VLAN tags, so the bridge needs one flow. Its fail mode is
left alone: the host's own address may be on it, and must work without the agent.
"""

import asyncio
import logging
from contextlib import suppress

from portwright import openflow
from portwright.agent.config import Config
from portwright.openflow import Connection, ProtocolError, Rejected, actions, fields
from portwright.ovsdb import OvsdbError
from portwright.pipeline.manager.layout import cookie_of

from .compare import is_ours
from .connection import Switch
from .flow_restore import remove_stock_controllers
from .uplink_ports import patch_name

log = logging.getLogger(__name__)

_COOKIE = cookie_of("physical")
_FLOW = (
    openflow.flow_key(0, 0, b""),
    _COOKIE,
    openflow.encode_instructions([actions.NORMAL]),
)
_FAULTS = (OSError, OvsdbError, ProtocolError, Rejected)
_RETRY = 0.1


class PhysicalBridge:
    """One mapped bridge, and the task that keeps its flow and its patch port."""

    def __init__(self, name: str, config: Config, switch: Switch) -> None:
        self.name = name
        self.connected = False
        self._path = config.ovs_rundir / f"{name}.mgmt"
        self._switch = switch

    async def fence(self) -> None:
        """Drops what the integration bridge sends, until `keep` has replaced another agent's
        flows. Those would take the wire's VLANs for local ones, and change them."""
        try:
            await self._switch.database.allow_openflow(self.name)
            await self._switch.database.settle()
            ofport = await self._switch.database.ofport(patch_name("phy-", self.name))
            if ofport is not None:
                match = openflow.encode_match([fields.IN_PORT.eq(ofport)])
                drop = openflow.add_flow(openflow.flow_key(0, 0xFFFF, match), _COOKIE, b"")
                connection = await Connection.open(self._path)
                try:
                    await connection.commit([drop])
                finally:
                    connection.close()
        except _FAULTS as error:
            log.warning(
                "cannot block guests' traffic on bridge %s for the adoption: %s", self.name, error
            )

    async def keep(self, in_control: asyncio.Event) -> None:
        """Starts once the integration bridge is ours, and runs until it is cancelled."""
        await in_control.wait()
        while True:
            with suppress(*_FAULTS):
                await self._session()
            await asyncio.sleep(_RETRY)

    async def _session(self) -> None:
        database = self._switch.database
        if not await database.allow_openflow(self.name):
            return
        connection = await Connection.open(self._path)
        changed = asyncio.Event()
        connection.closed.add_done_callback(lambda _: changed.set())
        try:
            await connection.monitor(lambda _: changed.set())
            await self._put_right(connection)
            peer = {"peer": patch_name("int-", self.name)}
            await database.add_port(
                self.name, patch_name("phy-", self.name), type="patch", options=peer
            )
            await database.settle()
            self.connected = True
            while await changed.wait():
                changed.clear()
                await self._put_right(connection)
        finally:
            self.connected = False
            connection.close()

    async def _put_right(self, connection: Connection) -> None:
        present = await connection.dump_flows()
        if [(entry.key, entry.cookie, entry.instructions) for entry in present] != [_FLOW]:
            if not all(map(is_ours, present)):
                await remove_stock_controllers(self._switch.database, [self.name])
            await connection.commit([openflow.delete_flows(), openflow.add_flow(*_FLOW)])
            log.info("replaced the %d flows of bridge %s", len(present), self.name)
