"""Tells the server which ports are up. It is slow at that, so nothing else ever waits for it."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from portwright.agent.dataplane.planner import Phase
from portwright.agent.errors import AgentError
from portwright.agent.retry import retry
from portwright.agent.sources import StateSink
from portwright.neutron.errors import Refused, Unreachable
from portwright.neutron.l2pop.tunnels import Tunnels
from portwright.neutron.sync.desired_state import DesiredState
from portwright.neutron.sync.port_binding import LocalPort

from .pending import PendingReports

if TYPE_CHECKING:
    from portwright.neutron.rpc.client import Server

log = logging.getLogger(__name__)

_PAUSE_AFTER_FAILURE = 2.0
# How long a port's report waits for the ports that a feature wants to work first.
_LONGEST_HOLD = 10.0
_ARRIVAL_POLL = 0.05
_PROVIDER_LANE_TIMEOUT = 1.0
_HA_INTERFACE = "network:router_ha_interface"


class Reporter:
    """Follows the ports' phases and Neutron's view of them, and sends the reports that are due."""

    def __init__(
        self,
        engine: StateSink,
        server: "Server",
        tunnels: Tunnels,
        desired: DesiredState,
        batch: int,
    ) -> None:
        self._engine = engine
        self._server = server
        self._tunnels = tunnels
        self._desired = desired
        self._batch = batch
        self._pending = PendingReports(engine.config.host, engine.config.report_up)
        # The local ports as the engine has accepted them.
        self._ports: dict[str, LocalPort] = {}
        # These lose their precedence, or they could starve the others.
        self._failing: set[str] = set()
        # The VRRP ports of HA routers, but for any that the server has rejected since it changed.
        self._urgent: set[str] = set()
        self._held: dict[str, float] = {}
        # The ports that worked before this start, until each has been seen to work again.
        self._restored = engine.established_ports()
        self._restored_networks: set[str] = set()
        # For each port that is arriving early, whether its rules are loaded.
        self._arrivals: dict[str, bool] = {}
        self._arrived = asyncio.Event()
        self._sending = 0
        self._owed = asyncio.Event()
        engine.records.listeners.append(lambda id_, _: self._observe_with_held([id_]))

    @property
    def unsent(self) -> int:
        return len(self._pending.up) + len(self._pending.down) + self._sending

    def follow(self, changed: Collection[str]) -> None:
        """Call it with the local ports that have come, gone or changed in Neutron."""
        for id_ in changed:
            if (local := self._desired.ports.get(id_)) is None:
                self._ports.pop(id_, None)
            else:
                self._ports[id_] = local
            if local and local.port.device_owner == _HA_INTERFACE:
                self._urgent.add(id_)
            else:
                self._urgent.discard(id_)
        self._observe_with_held(changed)

    def repeat(self) -> None:
        """Call it after a resync, since the server may have missed reports.

        A report is the server's most costly call, so a port that it shows as active is left out,
        but for one on each network, whose report asks for that network's forwarding entries.
        """
        up = {id_: local for id_, local in self._ports.items() if self._pending.is_up(id_)}
        self._pending.repeat(id_ for id_, local in up.items() if not self._is_confirmed(local))
        self._pending.repeat(self._one_for_each_network(up).values())
        self._owed.set()

    async def ask_for_tables(self, plugged: Collection[str]) -> None:
        """Before an adoption. Only a port's report gets its network's forwarding entries, so one
        port of each that is up already is reported again."""
        chosen = self._one_for_each_network(
            id_ for id_, local in self._ports.items() if id_ in plugged and local.is_active
        )
        if chosen:
            self._tunnels.asking(chosen)
            ids = list(chosen.values())
            report = partial(self._server.report_ports, ids, up=True, refresh=True)
            await retry(report, (Unreachable, Refused))
            await self._tunnels.asked(set(chosen))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_arrivals())
            while True:
                await self._owed.wait()
                self._owed.clear()
                while self._pending.down or self._pending.up:
                    if networks := await self._take_turn():
                        tasks.create_task(self._tunnels.asked(networks))

    async def _take_turn(self) -> set[str]:
        """A batch of HA routers' VRRP ports, then one of any ports. Returns the networks whose
        tables were asked for.

        Under l2population, it is a VRRP port's report that gets this host and its peers their flood
        entries. Until then no advertisement passes, and both routers take the role of master.
        """
        up, down = self._pending.up, self._pending.down

        def urgent_ups() -> list[str]:
            return [id_ for id_ in self._urgent if id_ in up and id_ not in down]

        await self._await_provider_lane()
        asked = await self._report_batch(filter(down.__contains__, self._urgent), urgent_ups)
        return asked | await self._report_batch(down, self._ready)

    async def _report_batch(self, down: Iterable[str], ready: Callable[[], list[str]]) -> set[str]:
        """Downs, and then the ups that are `ready` by then."""
        if gone := list(islice(down, self._batch)):
            await self._report(gone, up=False)
        chosen = dict(islice(self._one_for_each_network(ready()).items(), self._batch))
        if chosen and (asked := await self._refresh(chosen)):
            return asked
        # Also after a failed refresh, which may fail for ever.
        if others := [id_ for id_ in ready() if not self._would_ask(id_)]:
            await self._report(others[: self._batch], up=True)
        return set()

    async def _await_provider_lane(self) -> None:
        """A port's early rules may have arrived only just now. They go in before it is reported."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PROVIDER_LANE_TIMEOUT):
                await self._engine.provider_lane_sent()

    def _ready(self) -> list[str]:
        ready = [id_ for id_ in self._pending.up if id_ not in self._pending.down]
        # After a restart every port is reported, and a new guest must not wait for that.
        return list(filter(self._is_awaited, ready)) or ready

    def _observe_with_held(self, ids: Iterable[str]) -> None:
        for id_ in dict.fromkeys((*ids, *self._held)):
            phase, local = self._phase(id_), self._ports.get(id_)
            if self._is_arriving_early(id_, phase):
                phase = "complete" if self._arrivals.get(id_) else phase
            if phase in ("provider", "complete") and not self._pending.is_up(id_):
                if not self._desired.is_reportable(id_) or self._is_held(id_):
                    continue
            else:
                self._held.pop(id_, None)
            self._pending.observe(id_, phase, local)
            if id_ in self._pending.down or (phase is None and local is None):
                self._restored.discard(id_)
            if id_ in self._restored and id_ in self._pending.up:
                self._skip_if_confirmed(id_)
            self._owed.set()

    def _is_arriving_early(self, id_: str, phase: Phase | None) -> bool:
        """Whether the port is migrating here, and has an interface row but no device yet.

        Nova may wait for such a port's report before it has the tap made. So the port is reported
        once its rules are loaded, and its own flows follow the tap within milliseconds.
        """
        local = self._ports.get(id_)
        is_early = phase == "waiting" and local is not None and local.binding.arriving
        if not (is_early and self._desired.has_interface(id_)):
            self._arrivals.pop(id_, None)
            return False
        self._arrivals.setdefault(id_, False)
        self._arrived.set()
        return True

    async def _follow_arrivals(self) -> None:
        def is_fetched(id_: str) -> bool:
            groups = map(state.security_groups.get, self._ports[id_].port.security_groups)
            return all(group and not group.partial for group in groups)

        async def await_rules(id_: str) -> None:
            with suppress(AgentError):  # The switch is away, so the port is not ready.
                await self._engine.settled([("ports", id_)])
                if id_ in self._arrivals:
                    self._arrivals[id_] = True
                    self._observe_with_held([id_])

        state, waits = self._engine.state, dict[str, asyncio.Task[None]]()
        async with asyncio.TaskGroup() as tasks:
            while await self._arrived.wait():
                waits = {id_: wait for id_, wait in waits.items() if not wait.done()}
                loading = [id_ for id_, is_ready in self._arrivals.items() if not is_ready]
                for id_ in loading:
                    if id_ not in waits and is_fetched(id_):
                        waits[id_] = tasks.create_task(await_rules(id_))
                if not loading:
                    self._arrived.clear()
                await asyncio.sleep(_ARRIVAL_POLL)

    def _skip_if_confirmed(self, id_: str) -> None:
        """After a restart, as in `repeat`, only one active port of each network is reported."""
        self._restored.remove(id_)
        local = self._ports[id_]
        if self._would_ask(id_) and local.port.network_id not in self._restored_networks:
            self._restored_networks.add(local.port.network_id)
        elif self._is_confirmed(local):
            self._pending.take([id_], up=True)

    def _phase(self, id_: str) -> Phase | None:
        record = self._engine.records.ports.get(id_)
        return record.phase if record else None

    def _is_held(self, id_: str) -> bool:
        def is_ready(other: str) -> bool:
            return self._phase(other) not in (None, "waiting") and self._desired.is_reportable(
                other
            )

        if all(map(is_ready, self._desired.reported_after(id_))):
            self._held.pop(id_, None)
        elif id_ not in self._held:
            self._held[id_] = time.monotonic() + _LONGEST_HOLD
            asyncio.get_running_loop().call_later(_LONGEST_HOLD + 0.1, self._observe_with_held, ())
        return time.monotonic() < self._held.get(id_, 0)

    def _is_confirmed(self, local: LocalPort) -> bool:
        return local.is_active and local.binding.active_host == self._engine.config.host

    def _is_awaited(self, id_: str) -> bool:
        local = self._ports[id_]
        return (local.binding.arriving or not local.is_active) and id_ not in self._failing

    def _would_ask(self, id_: str) -> bool:
        local = self._ports.get(id_)
        if local is None or local.binding.arriving:
            return False
        return local.port.network_id in self._tunnels.unasked

    def _one_for_each_network(self, ids: Iterable[str]) -> dict[str, str]:
        """The server sends no table for a port that is bound elsewhere, but for an HA router's."""

        def drawbacks(id_: str) -> tuple[bool, bool]:
            elsewhere = self._ports[id_].binding.active_host != self._engine.config.host
            return id_ in self._failing, elsewhere

        chosen: dict[str, str] = {}
        for id_ in sorted(filter(self._would_ask, ids), key=drawbacks):
            chosen.setdefault(self._ports[id_].port.network_id, id_)
        return chosen

    async def _refresh(self, chosen: Mapping[str, str]) -> set[str]:
        """Returns the networks whose tables are on their way."""
        self._tunnels.asking(chosen)
        failed = await self._report(list(chosen.values()), up=True, refresh=True)
        again = {network for network, id_ in chosen.items() if id_ in failed}
        self._tunnels.unasked |= again
        return chosen.keys() - again

    async def _report(self, ids: list[str], *, up: bool, refresh: bool = False) -> list[str]:
        word, self._sending = "up" if up else "down", len(ids)
        self._pending.take(ids, up=up)
        try:
            failed = await self._server.report_ports(ids, up=up, refresh=refresh)
            cause = "the server failed"
            self._urgent.difference_update(failed)
        except (Unreachable, Refused) as error:
            failed, cause = ids, str(error)
        self._sending = 0
        for id_ in ids:
            if id_ not in failed:
                log.info("reported port %s %s", id_, word, extra={"port": id_})
        self._failing = self._failing.difference(ids).union(failed)
        if failed:
            log.warning("could not report %s %s: %s", ", ".join(failed), word, cause)
            self._pending.failed(failed, up=up)
            await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        return failed
