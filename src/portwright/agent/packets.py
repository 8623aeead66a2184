"""Hands functions the packets that their flows send to the agent, and acts on their answers."""

import logging
import time
from typing import cast

from portwright import openflow
from portwright.openflow import Connection, PacketIn
from portwright.openflow import actions as wire
from portwright.openflow.fields import XREGS
from portwright.pipeline import DESTINATION, PORT, Answer, BoundPort, Drops, PacketEvent, Record
from portwright.pipeline.manager import Manager
from portwright.pipeline.metadata import DROPPED_IN
from portwright.policy import Directory, decide

from .config import Config

# Meters limit each port. This limits them all together: handlers get a fifth of the agent's time.
_SHARE = 0.2
_BURST_SECONDS = 0.25
_WORD = (1 << 64) - 1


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
        words = dict.fromkeys(XREGS, 0) | {f: value for f, value, _ in packet.terms}
        registers = manager.read_registers((f, value, _WORD) for f, value in words.items())
        plugged = manager.ports.get(str(registers[PORT]))
        if plugged is None or not self._is_current(plugged.port):
            return []
        port, dropper = plugged.port, manager.layout.tables.get(cast(int, registers[DROPPED_IN]))
        in_drops = isinstance(manager.layout.tables.get(packet.table), Drops)
        event = PacketEvent(
            topic,
            packet.frame,
            port,
            dropper.owner if in_drops and dropper else None,
            lambda subject: decide(
                port.policy,
                subject,
                self._directory,
                filter_multicast=self._config.firewall.filter_multicast,
            ),
        )
        try:
            for reply in function.on_packet(event):
                _act(reply, name, port.id, manager, connection)
        except ConnectionError:
            pass
        except Exception as error:
            return [(name, port.id, error)]
        finally:
            self._paid_until[name] = paid_until + (time.monotonic() - start) / _SHARE
        return []

    def _is_current(self, port: BoundPort) -> bool:
        """A packet may arrive just after one of its port's groups has left the state."""
        groups = self._directory.state.security_groups
        return all(ranked.group in groups for ranked in port.policy.groups)


def _act(reply: object, function: str, port: str, manager: Manager, connection: Connection) -> None:
    if isinstance(reply, Record):
        logger = logging.getLogger(f"portwright.function.{function}")
        logger.info("%s", reply.message, extra={"fields": reply.fields})
    elif isinstance(reply, Answer):
        bits, number = manager.layout.bits[DESTINATION], manager.port_number(port) or 0
        mask = (1 << bits.width) - 1 << bits.offset
        address = wire.SetField(bits.field, number << bits.offset, mask)
        connection.post(openflow.packet_out(reply.frame, [address, wire.Resubmit(0)]))
    else:
        raise TypeError(f"on_packet yielded {reply!r}, which is neither an Answer nor a Record")
