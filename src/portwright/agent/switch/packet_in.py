"""Hands functions the packets that their flows send to the agent, and acts on their answers."""

import logging
import time
from functools import partial
from typing import cast

from portwright import openflow
from portwright.agent.config import Config
from portwright.openflow import Connection, PacketIn
from portwright.openflow import actions as wire
from portwright.openflow.fields import XREGS
from portwright.pipeline import (
    DESTINATION,
    PORT,
    Answer,
    BoundPort,
    Drops,
    FlowError,
    PacketEvent,
    Record,
)
from portwright.pipeline.manager.manager import Manager
from portwright.pipeline.registers import DROPPED_IN
from portwright.policy import Directory, decide

# Meters limit each port. This limits them all together: a handler gets a fifth of the agent's time.
_SHARE = 0.2
_BURST_SECONDS = 0.25
# Stops a handler that never stops yielding.
_MAX_REPLIES = 64
_ETHERNET_HEADER = 14


class PacketHandler:
    def __init__(self, config: Config, directory: Directory) -> None:
        self._config = config
        self._directory = directory
        self._paid_until: dict[str, float] = {}

    def handle(
        self, packet: PacketIn, manager: Manager, connection: Connection
    ) -> list[tuple[str, str, Exception]]:
        """Returns the function, the port and the error, if the function raised one."""
        name, _, topic = packet.userdata.decode(errors="replace").partition(":")
        function = manager.layout.functions.get(name)
        start = time.monotonic()
        paid_until = max(self._paid_until.get(name, 0), start - _BURST_SECONDS / _SHARE)
        if function is None or paid_until > start:
            return []
        event = self._event(packet, topic, manager)
        if event is None:
            return []
        # A quarantined function's `Drops` table still sees the port's packets.
        if any(failed.function == name for failed in manager.consequence(event.port.id).bypassed):
            return []
        try:
            for count, reply in enumerate(function.on_packet(event)):
                if count == _MAX_REPLIES:
                    raise FlowError(f"on_packet yielded more than {_MAX_REPLIES} replies")
                _act(reply, name, event.port.id, manager, connection)
        except Exception as error:
            if not connection.closed.done():
                return [(name, event.port.id, error)]
        finally:
            self._paid_until[name] = paid_until + (time.monotonic() - start) / _SHARE
        return []

    def _event(self, packet: PacketIn, topic: str, manager: Manager) -> PacketEvent | None:
        """`None` unless the packet is a bound port's."""
        words = dict.fromkeys(XREGS, 0) | {field: value for field, value, _ in packet.terms}
        registers = manager.read_registers((f, value, f.full_mask) for f, value in words.items())
        plugged = manager.ports.get(cast(str, registers[PORT]))
        if plugged is None or not self._is_current(plugged.port):
            return None
        tables, dropped_by = manager.layout.tables, None
        if isinstance(tables.get(packet.table), Drops):
            dropper = tables.get(cast(int, registers[DROPPED_IN]))
            dropped_by = dropper.owner if dropper else None
        explain = partial(
            decide,
            plugged.port.policy,
            directory=self._directory,
            filter_multicast=self._config.firewall.filter_multicast,
        )
        return PacketEvent(topic, packet.frame, plugged.port, dropped_by, explain)

    def _is_current(self, port: BoundPort) -> bool:
        """A packet may arrive just after one of its port's groups has left the state."""
        groups = self._directory.state.security_groups
        return all(ranked.group in groups for ranked in port.policy.groups)


def _act(reply: object, function: str, port: str, manager: Manager, connection: Connection) -> None:
    if isinstance(reply, Record):
        logger = logging.getLogger(f"portwright.function.{function}")
        logger.info("%s", reply.message, extra={"fields": reply.fields})
    elif not isinstance(reply, Answer):
        raise FlowError(f"on_packet yielded {reply!r}, which is neither an Answer nor a Record")
    elif len(reply.frame) < _ETHERNET_HEADER:
        raise FlowError(f"an Answer of {len(reply.frame)} bytes is no Ethernet frame")
    else:
        bits, number = manager.layout.bits[DESTINATION], manager.port_number(port) or 0
        mask = (1 << bits.width) - 1 << bits.offset
        address = wire.SetField(bits.field, number << bits.offset, mask)
        connection.post(openflow.packet_out(reply.frame, [address, wire.Resubmit(0)]))
