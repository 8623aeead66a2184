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

from .ports import MAX_GUESTS, DemoPorts, DemoVm
from .results import Connection, PortResult, Results
from .scenario import MAX_ATTEMPTS, Scenario
from .traffic import Traffic

_MANY_RULES = 2_000
_LOADING_SECONDS = 4


def run_demo(script: Scenario) -> Results:
    demo_ports = script.demo_ports
    heavy = [vm for vm in demo_ports.vms.values() if len(vm.rules) >= _MANY_RULES]
    distinct_rules = len({id(rule) for vm in demo_ports.vms.values() for rule in vm.rules})
    rate = round(distinct_rules // _LOADING_SECONDS, -2) if heavy else None
    with Sandbox() as box:
        agent = box.start_agent(*(("--deferred-rate", rate) if rate else ()))
        run = _DemoRun(box, agent, script)
        run.bind_ahead(heavy)
        early = run.bind_while_loading(heavy)
        connections = [*early, *run.try_everything()]
        return Results(box.datapath, rate, run.ports(), connections, list(_notes(demo_ports)))


class _DemoRun:
    """One run of the demo, in its sandbox."""

    def __init__(self, box: Sandbox, agent: Agent, script: Scenario) -> None:
        self._box = box
        self._agent = agent
        self._script = script
        self._demo_ports = demo_ports = script.demo_ports
        self._starts: dict[str, float] = {}
        self._leases: dict[str, float] = {}
        everyone = (*demo_ports.helpers.values(), *demo_ports.vms.values())
        self._guests = {vm.port.id: self._guest(vm) for vm in everyone}
        self._traffic = Traffic(demo_ports, agent, self._guests)
        for attempt in (*script.attempts, *script.provider_attempts, *script.deferred_attempts):
            self._traffic.prepare(attempt)

    def bind_ahead(self, heavy: list[DemoVm]) -> None:
        """Load all but the heavy ports, then boot their guests."""
        demo_ports = self._demo_ports
        later = {vm.port.id for vm in heavy}
        ports = [port for port in demo_ports.state.ports.values() if port.id not in later]
        others = [
            value for value in demo_ports.state if value is not demo_ports.state.ports.get(value.id)
        ]
        others += demo_ports.missing_subnets()
        self._apply([*others, *ports, *(helper.port for helper in demo_ports.helpers.values())])
        self._agent.wait()
        for helper in demo_ports.helpers.values():
            self._plug(helper)
        for vm in demo_ports.vms.values():
            if vm.port.id not in later:
                self._boot(vm)

    def bind_while_loading(self, heavy: list[DemoVm]) -> list[Connection]:
        """Boot the heavy ports' guests at once, and try what the script has for that time."""
        self._apply(vm.port for vm in heavy)
        for vm in heavy:
            self._boot(vm)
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
        return [self._result(vm) for vm in self._demo_ports.vms.values()]

    def _guest(self, vm: DemoVm) -> Guest:
        leased = self._demo_ports.leased_address(vm)
        static = [address for address in vm.addresses if address != leased]
        port = vm.port
        return self._box.add_composed_guest(port.id, port.mac_address, static, plug=False)

    def _apply(self, objects: Iterable[StateObject]) -> None:
        self._agent.request("POST", "/v1/apply", encode_document(objects))

    def _status(self, vm: DemoVm) -> dict[str, Any]:
        return self._agent.port(vm.port.id) or {"phase": "waiting"}

    def _plug(self, vm: DemoVm) -> bool:
        """Plug a guest, and tell whether its port came up."""
        self._starts[vm.port.id] = time.time()
        self._guests[vm.port.id].plug()
        wait_until(lambda: self._status(vm)["phase"] != "waiting", f"port {vm.port.id!r}")
        return self._status(vm)["phase"] in ("provider", "complete")

    def _boot(self, vm: DemoVm) -> None:
        guest, is_up = self._guests[vm.port.id], self._plug(vm)
        if address := self._demo_ports.leased_address(vm):
            if is_up:
                self._leases[vm.port.id] = guest.lease().time
            else:
                guest.add_addresses([address])

    def _result(self, vm: DemoVm) -> PortResult:
        id_, status = vm.port.id, self._status(vm)
        times = {**status["timeline"], "lease": self._leases.get(id_)}
        reached = sorted((when, name) for name, when in times.items() if when)
        timeline = {name: round((when - self._starts[id_]) * 1000, 1) for when, name in reached}
        error = status.get("error")
        return PortResult(id_, status["phase"], len(vm.rules), vm.addresses, timeline, error)


def _notes(demo_ports: DemoPorts) -> Iterator[str]:
    if not demo_ports.vms:
        yield "No port belongs to this host, so there was nothing to plug."
    if elsewhere := demo_ports.elsewhere:
        yield f"Ports that binding:host_id puts on other hosts got no guest: {elsewhere:,}."
    if demo_ports.left_out:
        yield f"Local ports past the first {MAX_GUESTS} got no guest: {len(demo_ports.left_out):,}."
