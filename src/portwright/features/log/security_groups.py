"""Neutron's log API: the connection log for the ports that `logs` objects select."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import closing
from logging.handlers import WatchedFileHandler
from typing import Annotated, NamedTuple

from msgspec import Meta

from portwright.feature import Context, Feature, StateView
from portwright.functions import EgressFirewall, IngressFirewall
from portwright.model import printable
from portwright.pipeline import (
    EGRESS,
    INGRESS,
    BoundPort,
    Packet,
    PacketEvent,
    Record,
    Settings,
    parse_frame,
)

from .functions import MAX_RATE, EgressLog, IngressLog, LogFunction
from .objects import Log

# The layout of the stock agent's file, so that its parsers find the message where they expect it.
_LINE = "%(asctime)s.%(msecs)03d %(process)d %(levelname)s %(name)s [-] %(message)s"
_TIME = "%Y-%m-%d %H:%M:%S"


class GroupLogSettings(Settings, frozen=True):
    """Without a `file`, lines go to the agent's log."""

    rate: Annotated[int, Meta(ge=1, le=MAX_RATE)] = 10
    burst: Annotated[int, Meta(ge=1, le=MAX_RATE)] = 25
    file: str | None = None


class PortLogs(NamedTuple):
    """The enabled logs that cover a port."""

    logs: tuple[Log, ...]


class _GroupLog(LogFunction):
    """The log for one direction, as log objects ask for it."""

    settings_type = GroupLogSettings

    def events(self, port: BoundPort) -> list[str]:
        return [event for event in ("accept", "drop") if _logs_of(port, event)]

    def on_packet(self, event: PacketEvent) -> Iterator[Record]:
        if (packet := parse_frame(event.frame, self.direction)) is None:
            return
        by_project: dict[str, list[str]] = {}
        for log in _logs_of(event.port, event.topic):
            # A drop belongs to no group, so every log of the port gets it.
            group = log.resource_id if event.topic == "accept" else None
            explain = event.explain_group
            if group is None or (explain and explain(packet, group).verdict == "allow"):
                by_project.setdefault(log.project_id, []).append(log.id)
        for record in super().on_packet(event) if by_project else ():
            for project, ids in by_project.items():
                line = (
                    f"action={event.topic.upper()} project_id={project} log_resource_ids={ids} "
                    f"vm_port={event.port.id} pkt={_ends(packet)}; {record.message}"
                )
                fields = {"project": project, "logs": " ".join(ids)}
                yield Record(printable(line), record.fields | fields)


def _ends(packet: Packet) -> str:
    hosts = [end.host for end in (packet.local, packet.remote) if end is not None]
    source, target = hosts if packet.direction == EGRESS else reversed(hosts)
    ports = "" if packet.dst_port is None else f" sport={packet.src_port} dport={packet.dst_port}"
    return f"src={source} dst={target}{ports}"


def _logs_of(port: BoundPort, event: str) -> list[Log]:
    data = port.data_of(PortLogs)
    return [log for log in data.logs if log.event in ("ALL", event.upper())] if data else []


class EgressGroupLog(_GroupLog):
    """Logs what a port sends, as the `logs` objects ask."""

    name = "egress-group-log"
    direction = EGRESS
    firewall = EgressFirewall
    needs = EgressLog.needs
    before = EgressLog.before


class IngressGroupLog(_GroupLog):
    """Logs what is sent to a port, as the `logs` objects ask."""

    name = "ingress-group-log"
    direction = INGRESS
    firewall = IngressFirewall
    needs = IngressLog.needs
    before = IngressLog.before


class SecurityGroupLog(Feature):
    """Logs the connections and drops that `logs` objects ask for.

    A log is no filter, so one that is invalid logs nothing and leaves its ports working.
    """

    name = "security-group-log"
    kinds = (Log,)
    functions = (EgressGroupLog, IngressGroupLog)
    settings_type = GroupLogSettings
    settings: GroupLogSettings
    on_by_default = True
    neutron = "portwright.features.log.neutron:LogAdapter"

    def port_data(self, port: BoundPort, state: StateView) -> PortLogs | None:
        logs = []
        for log in state.all(Log):
            if log.covers(port.port) and log.fault is not None:
                state.warn(f"log {log.id} logs nothing: {log.fault}")
            elif log.covers(port.port) and log.enabled:
                logs.append(log)
        return PortLogs(tuple(logs)) if logs else None

    async def run(self, context: Context) -> None:
        """Sends the lines to `file`. While that cannot be opened, they stay in the agent's log."""
        loggers = [logging.getLogger(f"portwright.function.{f.name}") for f in self.functions]
        for logger in loggers:
            # Someone has asked for these lines, so the agent's `log_level` must not hide them.
            logger.setLevel(logging.INFO)
        if self.settings.file is None:
            return
        with closing(WatchedFileHandler(self.settings.file, encoding="utf-8")) as handler:
            handler.setFormatter(logging.Formatter(_LINE, _TIME))
            try:
                for logger in loggers:
                    logger.handlers, logger.propagate = [handler], False
                await asyncio.Future()
            finally:
                for logger in loggers:
                    logger.handlers, logger.propagate = [], True
