"""Hands functions the packets that their flows send to the agent, and acts on their answers."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import cast

from msgspec.structs import replace

from portwright import openflow
from portwright.agent.config import Config
from portwright.agent.dataplane.dataplane import Dataplane
from portwright.agent.features.tasks import TimeShare
from portwright.agent.features.watchdog import WATCHDOG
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
    Function,
    PacketEvent,
    Record,
)
from portwright.pipeline.manager.compiler import cause_of
from portwright.pipeline.registers import DROPPED_IN
from portwright.pipeline.transient import Transient
from portwright.policy import Packet, Verdict, decide

log = logging.getLogger(__name__)

# Stops a handler that never stops yielding.
_MAX_REPLIES = 64
_ETHERNET_HEADER = 14
_LARGEST_FRAME = 65_000
_SECONDS_BETWEEN_TRACEBACKS = 10.0


class PacketHandler:
    """Packet-in and packet-out for functions and features' tasks.

    Meters limit each port, and a `TimeShare` limits each function over all ports. An exception in
    `on_packet` loses that packet and changes no flow, since any guest can send a packet.
    `receivers` take the packets of functions that have no `on_packet`, by the function's name.
    """

    def __init__(self, config: Config, dataplane: Dataplane) -> None:
        self.receivers: dict[str, Callable[[PacketEvent], None]] = {}
        self._config = config
        self._dataplane = dataplane
        self._shares: dict[str, TimeShare] = defaultdict(TimeShare)
        self._quiet_until: dict[str, float] = {}

    def handle(self, packet: PacketIn, connection: Connection) -> None:
        manager, start, cpu = self._dataplane.manager, time.monotonic(), time.thread_time()
        name, _, topic = packet.userdata.decode(errors="replace").partition(":")
        function = manager.layout.functions.get(name)
        if function is None or self._shares[name].debt():
            return
        if (event := self._event(packet, topic)) is None:
            return
        # A quarantined function's `Drops` table still sees the port's packets.
        if any(
            failed.function == name for failed in manager.quarantine_effect(event.port.id).bypassed
        ):
            return
        try:
            if name in self.receivers and type(function).on_packet is Function.on_packet:
                self.receivers[name](event)
            with WATCHDOG.watching():
                self._answer(function, event, connection)
        except Exception as error:
            if not connection.closed.done():
                self._complain(name, event.port.id, error)
        finally:
            if isinstance(function, Transient):
                # It never blocks, so any time beyond its own was taken by the host's other work.
                start = time.monotonic() - (time.thread_time() - cpu)
            self._shares[name].charge(start)

    def send(self, port_id: str, frame: bytes, connection: Connection) -> bool:
        """Hands a frame to a port's ingress functions, if the port is up."""
        if not _ETHERNET_HEADER <= len(frame) <= _LARGEST_FRAME:
            raise FlowError(f"an answer of {len(frame)} bytes is no Ethernet frame")
        manager = self._dataplane.manager
        number = manager.port_number(port_id)
        if number is None or port_id not in manager.ports or connection.closed.done():
            return False
        bits = manager.layout.bits[DESTINATION]
        mask = (1 << bits.width) - 1 << bits.offset
        address = wire.SetField(bits.field, number << bits.offset, mask)
        connection.post(openflow.packet_out(frame, [address, wire.Resubmit(0)]))
        return True

    def _answer(self, function: Function, event: PacketEvent, connection: Connection) -> None:
        for count, reply in enumerate(function.on_packet(event)):
            if count == _MAX_REPLIES:
                raise FlowError(f"on_packet yielded more than {_MAX_REPLIES} replies")
            if isinstance(reply, Record):
                logger = logging.getLogger(f"portwright.function.{function.name}")
                logger.info("%s", reply.message, extra={"fields": reply.fields})
            elif isinstance(reply, Answer):
                self.send(event.port.id, reply.frame, connection)
            else:
                raise FlowError(
                    f"on_packet yielded {reply!r}, which is neither an Answer nor a Record"
                )

    def _complain(self, function: str, port_id: str, error: Exception) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get(function, 0):
            self._quiet_until[function] = now + _SECONDS_BETWEEN_TRACEBACKS
            log.error(
                "function %s lost a packet of port %s: %s",
                function,
                port_id,
                cause_of(error),
                exc_info=error,
                extra={"function": function, "port": port_id},
            )

    def _event(self, packet: PacketIn, topic: str) -> PacketEvent | None:
        """`None` unless the packet is a bound port's."""
        manager = self._dataplane.manager
        words = dict.fromkeys(XREGS, 0) | {field: value for field, value, _ in packet.terms}
        terms = ((field, value, field.full_mask) for field, value in words.items())
        registers = manager.read_registers(terms, only=(PORT, DROPPED_IN))
        plugged = manager.ports.get(cast(str, registers[PORT]))
        if plugged is None or not self._is_current(plugged.port):
            return None
        tables, dropped_by = manager.layout.tables, None
        if isinstance(tables.get(packet.table), Drops):
            dropper = tables.get(cast(int, registers[DROPPED_IN]))
            dropped_by = dropper.owner if dropper else None
        policy = plugged.port.policy
        judge = partial(
            decide,
            policy_index=self._dataplane.policy_index,
            filter_multicast=self._config.firewall.filter_multicast,
        )

        def explain_group(judged: Packet, group: str) -> Verdict:
            alone = tuple(ranked for ranked in policy.groups if ranked.group == group)
            return judge(replace(policy, groups=alone), judged)

        explain = partial(judge, policy)
        return PacketEvent(topic, packet.frame, plugged.port, dropped_by, explain, explain_group)

    def _is_current(self, port: BoundPort) -> bool:
        """A packet may arrive just after one of its port's groups has left the state."""
        groups = self._dataplane.state.security_groups
        return all(ranked.group in groups for ranked in port.policy.groups)
