"""Attaches the taps that Nova makes for `vif_type=tap`, by the VIF edge that the binding names.

Nova knows nothing of the edge: it makes the tap, joins it to nothing, and waits for the port.
"""

import asyncio
import logging
import socket
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from portwright.agent.sources import StateSink
from portwright.binding import BadBinding, Binding, Host
from portwright.model import Port
from portwright.plug import Machine, Misfit, PlugError, Step, TapDevice, Vif, plug, unplug
from portwright.plug.composition import as_steps, blaming
from portwright.plug.parts import VIF_EDGES
from portwright.registry import Unavailable

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.1
_RETRY = 5.0
_TIMEOUT = 120.0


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
    """One port's tap, and the steps that attach it.

    `index` is that of the tap that the steps were last tried on.
    """

    tap: str
    steps: tuple[Step, ...]
    index: int | None = None
    retry_at: float = float("inf")
    work: asyncio.Task[None] | None = None


class Attacher:
    """The task that attaches each `vif_type=tap` port once its tap appears.

    The edges are third parties' code, so each port has a task of its own: an edge that raises or
    never finishes fails that port and no other.
    """

    def __init__(self, engine: StateSink) -> None:
        self._engine = engine
        self._attachments: dict[str, _Attachment] = {}
        self._changed = asyncio.Event()
        # A port that was deleted while the agent was away is in the stored state, for now.
        self._wanted = self._vendor_ports(engine.local_ports())
        self._add_new()

    def follow(self, changed: Collection[str] | None = None) -> None:
        """Call it with the ids of the local ports that have changed, or None if any may have."""
        for id_ in {*self._wanted, *self._engine.local_ports()} if changed is None else changed:
            was_wanted = self._wanted.pop(id_, None) is not None
            self._wanted |= self._vendor_ports([id_])
            if was_wanted != (id_ in self._wanted):
                self._changed.set()

    async def run(self) -> None:
        await self._engine.in_control.wait()
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                self._add_new()
                for id_, attachment in list(self._attachments.items()):
                    if self._needs_work(id_, attachment):
                        attachment.work = tasks.create_task(self._tend(id_, attachment))
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_EVERY if self._attachments else None):
                        await self._changed.wait()

    def _vendor_ports(self, ids: Iterable[str]) -> dict[str, Port]:
        state = self._engine.state
        ports = (state.ports.get(id_) for id_ in ids if id_ in self._engine.local_ports())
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
                message = "port %s cannot be attached: %s"
                log.error(message, id_, error, exc_info=error.__cause__, extra={"port": id_})
                self._attachments[id_] = _Attachment("", ())

    def _plan(self, port: Port) -> _Attachment:
        config = self._engine.config
        host = Host(config.binding, config.bridge, config.datapath or "system")
        network = self._engine.state.networks[port.network_id]
        vif = Vif(port, network, Binding("tap", port.vif_details), host=host)
        if (name := vif.details.vif_edge or "") not in usable_edges():
            raise Misfit(f"'{name}' is not an installed VIF edge that takes a tap and filters")
        with blaming(f"VIF edge {name}"):
            edge, tap = VIF_EDGES.load(name)(), vif.device("tap")
            end = edge.place(vif, TapDevice(tap, ahead=True))
            return _Attachment(tap, as_steps((*edge.prepare(vif, end), *edge.attach(vif, end))))

    def _needs_work(self, id_: str, attachment: _Attachment) -> bool:
        if attachment.work and not attachment.work.done():
            return False
        is_due = asyncio.get_running_loop().time() >= attachment.retry_at
        return id_ not in self._wanted or is_due or _index_of(attachment.tap) != attachment.index

    async def _tend(self, id_: str, attachment: _Attachment) -> None:
        is_wanted = id_ in self._wanted
        index = _index_of(attachment.tap) if is_wanted else None
        had_another = attachment.index not in (None, index)
        attachment.index, attachment.retry_at = index, float("inf")
        machine = Machine(self._engine.config.ovs_rundir)
        try:
            async with asyncio.timeout(_TIMEOUT):
                if index is None or had_another:
                    await unplug(attachment.steps, machine)
                if index is not None and (made := await plug(attachment.steps, machine)):
                    log.info("attached port %s: %s", id_, "; ".join(made), extra={"port": id_})
        except Exception as error:
            cause = error if isinstance(error, PlugError) else repr(error)
            log.error("port %s: %s", id_, cause, extra={"port": id_})
            attachment.retry_at = asyncio.get_running_loop().time() + _RETRY
        if not is_wanted:
            del self._attachments[id_]
            self._changed.set()  # The port may have come back meanwhile.


def _index_of(device: str) -> int | None:
    try:
        return socket.if_nametoindex(device)
    except OSError:
        return None
