"""Running a script: a sandbox, the real agent, and a guest booting on each port.

Ordinary ports are known before they are plugged, as when a VM is scheduled. A port with very many
rules is plugged right after it becomes known, with the deferred queue slowed, so that its provider
phase lasts long enough to be seen.
"""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from portwright.model import StateObject, encode_document
from portwright.testing import Agent, Guest, Sandbox, wait_until

from .ports import MAX_GUESTS, Actor, DemoPorts
from .results import Connection, PortResult, Results
from .scenario import MAX_ATTEMPTS, Scenario
from .traffic import Traffic

_MANY_RULES = 2_000
_LOADING_SECONDS = 4


def perform(script: Scenario) -> Results:
    cast = script.cast
    heavy = [actor for actor in cast.actors.values() if len(actor.rules) >= _MANY_RULES]
    distinct_rules = len({id(rule) for actor in cast.actors.values() for rule in actor.rules})
    rate = round(distinct_rules // _LOADING_SECONDS, -2) if heavy else None
    with Sandbox() as box:
        agent = box.start_agent(*(("--deferred-rate", rate) if rate else ()))
        stage = _DemoRun(box, agent, script)
        stage.bind_ahead(heavy)
        early = stage.bind_while_loading(heavy)
        connections = [*early, *stage.try_everything()]
        return Results(box.datapath, rate, stage.ports(), connections, list(_notes(cast)))


class _DemoRun:
    """One run of the demo, in its sandbox."""

    def __init__(self, box: Sandbox, agent: Agent, script: Scenario) -> None:
        self._box = box
        self._agent = agent
        self._script = script
        self._cast = cast = script.cast
        self._starts: dict[str, float] = {}
        self._leases: dict[str, float] = {}
        everyone = (*cast.helpers.values(), *cast.actors.values())
        self._guests = {actor.port.id: self._guest(actor) for actor in everyone}
        self._traffic = Traffic(cast, agent, self._guests)
        for attempt in (*script.attempts, *script.provider_attempts, *script.deferred_attempts):
            self._traffic.prepare(attempt)

    def bind_ahead(self, heavy: list[Actor]) -> None:
        """Load all but the heavy ports, then boot their guests."""
        cast = self._cast
        later = {actor.port.id for actor in heavy}
        ports = [port for port in cast.state.ports.values() if port.id not in later]
        others = [value for value in cast.state if value is not cast.state.ports.get(value.id)]
        others += cast.missing_subnets()
        self._apply([*others, *ports, *(helper.port for helper in cast.helpers.values())])
        self._agent.wait()
        for helper in cast.helpers.values():
            self._plug(helper)
        for actor in cast.actors.values():
            if actor.port.id not in later:
                self._boot(actor)

    def bind_while_loading(self, heavy: list[Actor]) -> list[Connection]:
        """Boot the heavy ports' guests at once, and try what the script has for that time."""
        self._apply(actor.port for actor in heavy)
        for actor in heavy:
            self._boot(actor)
        connections = []
        deferred = self._script.deferred_attempts
        for attempt in (*self._script.provider_attempts, *deferred):
            seen = self._traffic.make(attempt, while_loading=True, deferred=attempt in deferred)
            # On a very busy machine the loading may be over already.
            if not seen.agrees or any(self._status(a)["phase"] == "provider" for a in heavy):
                connections.append(seen)
        self._agent.wait()
        return connections

    def try_everything(self) -> list[Connection]:
        self._box.settle()
        with ThreadPoolExecutor(MAX_ATTEMPTS) as threads:
            return list(threads.map(self._traffic.make, self._script.attempts))

    def ports(self) -> list[PortResult]:
        return [self._result(actor) for actor in self._cast.actors.values()]

    def _guest(self, actor: Actor) -> Guest:
        leased = self._cast.leased_address(actor)
        static = [address for address in actor.addresses if address != leased]
        port = actor.port
        return self._box.add_composed_guest(port.id, port.mac_address, static, plug=False)

    def _apply(self, objects: Iterable[StateObject]) -> None:
        self._agent.request("POST", "/v1/apply", encode_document(objects))

    def _status(self, actor: Actor) -> dict[str, Any]:
        return self._agent.port(actor.port.id) or {"phase": "waiting"}

    def _plug(self, actor: Actor) -> bool:
        """Plug a guest, and tell whether its port came up."""
        self._starts[actor.port.id] = time.time()
        self._guests[actor.port.id].plug()
        wait_until(lambda: self._status(actor)["phase"] != "waiting", f"port {actor.port.id!r}")
        return self._status(actor)["phase"] in ("provider", "complete")

    def _boot(self, actor: Actor) -> None:
        guest, is_up = self._guests[actor.port.id], self._plug(actor)
        if address := self._cast.leased_address(actor):
            if is_up:
                self._leases[actor.port.id] = guest.lease().time
            else:
                guest.add_addresses([address])

    def _result(self, actor: Actor) -> PortResult:
        id_, status = actor.port.id, self._status(actor)
        times = {**status["timeline"], "lease": self._leases.get(id_)}
        reached = sorted((when, name) for name, when in times.items() if when)
        timeline = {name: round((when - self._starts[id_]) * 1000, 1) for when, name in reached}
        error = status.get("error")
        return PortResult(id_, status["phase"], len(actor.rules), actor.addresses, timeline, error)


def _notes(cast: DemoPorts) -> Iterator[str]:
    if not cast.actors:
        yield "No port belongs to this host, so there was nothing to plug."
    if cast.elsewhere:
        yield f"Ports that binding:host_id puts on other hosts got no guest: {cast.elsewhere:,}."
    if cast.left_out:
        yield f"Local ports past the first {MAX_GUESTS} got no guest: {len(cast.left_out):,}."
