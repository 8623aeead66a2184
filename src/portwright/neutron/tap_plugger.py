"""Attaches the taps that Nova makes for `vif_type=tap`, by the VIF edge that the binding names.

Nova knows nothing of the edge: it makes the tap, joins it to nothing, and waits for the port.
"""

import asyncio
import logging
import socket
from contextlib import suppress
from dataclasses import dataclass

from portwright.agent.engine import Engine
from portwright.binding import BadBinding, Binding, Host
from portwright.model import Port
from portwright.plug import Machine, Misfit, PlugError, Step, TapDevice, Vif, plug, unplug
from portwright.plug.parts import VIF_EDGES
from portwright.registry import Unavailable

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.1
_RETRY = 5.0


def usable_edges() -> list[str]:
    """The installed edges that take a tap and keep it behind its security groups."""
    names = []
    for name in VIF_EDGES.names():
        with suppress(Unavailable):
            edge = VIF_EDGES.load(name)
            if edge.filters and TapDevice in edge.takes and name != "unattached":
                names.append(name)
    return names


@dataclass(slots=True)
class _Attachment:
    """`index` is that of the tap that the steps were last tried on."""

    tap: str
    steps: tuple[Step, ...]
    index: int | None = None
    retry_at: float = float("inf")


class Attacher:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._machine = Machine(engine.config.ovs_rundir)
        self._attachments: dict[str, _Attachment] = {}
        self._changed = asyncio.Event()
        # A port that was deleted while the agent was away is in the stored state, for now.
        self._wanted = self._vendor_ports()
        self._add_new()

    def follow(self) -> None:
        if (wanted := self._vendor_ports()).keys() != self._wanted.keys():
            self._changed.set()
        self._wanted = wanted

    async def run(self) -> None:
        await self._engine.in_control.wait()
        while True:
            self._changed.clear()
            self._add_new()
            for id_, attachment in list(self._attachments.items()):
                await self._tend(id_, attachment)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _LOOK_EVERY if self._wanted else None)

    def _vendor_ports(self) -> dict[str, Port]:
        state = self._engine.state
        ports = (state.ports.get(id_) for id_ in self._engine.planner.ports)
        return {
            port.id: port
            for port in ports
            if port and port.vif_type == "tap" and port.network_id in state.networks
        }

    def _add_new(self) -> None:
        for id_ in self._wanted.keys() - self._attachments.keys():
            try:
                self._attachments[id_] = self._plan(self._wanted[id_])
            except (BadBinding, Misfit, PlugError, Unavailable) as error:
                log.error("port %s cannot be attached: %s", id_, error, extra={"port": id_})
                self._attachments[id_] = _Attachment("", ())

    def _plan(self, port: Port) -> _Attachment:
        config = self._engine.config
        host = Host(config.binding, config.bridge, config.datapath or "system")
        network = self._engine.state.networks[port.network_id]
        vif = Vif(port, network, Binding("tap", port.vif_details), host=host)
        if (name := vif.details.vif_edge or "") not in usable_edges():
            raise Misfit(f"'{name}' is not an installed VIF edge that takes a tap and filters")
        edge, tap = VIF_EDGES.load(name)(), vif.device("tap")
        end = edge.place(vif, TapDevice(tap, ahead=True))
        return _Attachment(tap, (*edge.prepare(vif, end), *edge.attach(vif, end)))

    async def _tend(self, id_: str, attachment: _Attachment) -> None:
        now = asyncio.get_running_loop().time()
        index = _index_of(attachment.tap) if id_ in self._wanted else None
        if id_ not in self._wanted:
            del self._attachments[id_]
        elif index == attachment.index and now < attachment.retry_at:
            return
        had_another = attachment.index not in (None, index)
        attachment.index, attachment.retry_at = index, float("inf")
        try:
            if index is None or had_another:
                await unplug(attachment.steps, self._machine)
            if index is not None and (made := await plug(attachment.steps, self._machine)):
                log.info("attached port %s: %s", id_, "; ".join(made), extra={"port": id_})
        except PlugError as error:
            log.error("port %s: %s", id_, error, extra={"port": id_})
            attachment.retry_at = now + _RETRY


def _index_of(device: str) -> int | None:
    try:
        return socket.if_nametoindex(device)
    except OSError:
        return None
