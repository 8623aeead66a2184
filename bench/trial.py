"""One contender on a switch of its own: the stage on which every scenario plays."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Generic, TypeVar

from bench import probe
from bench.contenders import Contender
from bench.ovsdb import Operation, Transaction, add_to, insert, mapping, references
from bench.processes import cpu_share
from bench.workload import PEER, Workload
from portwright.testing import Sandbox, Wire, wait_until

Figures = Mapping[str, float | list[float]]
"""What one trial measured, once or many times, by a name that ends in its unit."""

DHCP, RULES = "DHCP offer, ms", "All rules, ms"

_C = TypeVar("_C", bound=Contender)
_PATIENCE = 300.0


class Trial(Generic[_C]):
    def __init__(self, box: Sandbox, contender: _C) -> None:
        self.box = box
        self.contender = contender
        self.peer = box.add_wire(PEER.id)
        self.wires = {PEER.id: self.peer}
        self.rest()

    def add_devices(self, workload: Workload) -> Transaction:
        """Make the ports' devices, and return the transaction that plugs them."""
        ids = [port.id for port in workload.ports]
        wires = self.box.add_wires(ids, plug=False)
        first = len(self.wires) + 1 if self.contender.needs_ofports else None
        self.wires |= zip(ids, wires, strict=True)
        # ovs-vsctl would add the start of a process to every contender's time.
        return Transaction(self.box.rundir / "db.sock", "Open_vSwitch", _plugging(wires, first))

    def plug(self, workload: Workload) -> None:
        """Put the ports' devices on the bridge, off the clock."""
        plugging = self.add_devices(workload)
        plugging.send()
        plugging.finish()
        self.box.vsctl(
            "wait-until", "Interface", self.wires[workload.ports[-1].id].name, "ofport>0"
        )
        self.rest()

    def bind(self, workload: Workload) -> None:
        """Bring the ports into service, off the clock."""
        self.plug(workload)
        self.contender.prepare(workload)()
        self.rest()
        self.check(workload)

    def rest(self) -> None:
        """Wait until the contender and the switch have nothing left to do."""
        self.contender.wait()
        self.quieten()

    def quieten(self) -> None:
        """Wait until they have stopped using the CPU."""
        pids = [self.box.switch_pid, *self.contender.pids]
        what = f"{self.contender.name} to come to rest"
        wait_until(lambda: cpu_share(pids, 0.1) < 0.1, what, _PATIENCE)

    def dhcp_goal(self, workload: Workload) -> probe.Goal:
        return probe.dhcp_goal(workload, self.wires, peer_answers=not self.contender.answers_dhcp)

    def time(self, trigger: probe.Trigger, workload: Workload) -> dict[str, float]:
        """From the trigger until the last port has DHCP, and until it has its rules."""
        goals = self.dhcp_goal(workload), probe.rules_goal(workload, self.wires)
        dhcp, rules = probe.time_goals(trigger, self.peer, *goals)
        # No waiting for the contender here: it must really have been finished.
        self.check(workload)
        return {DHCP: dhcp, RULES: rules}

    def check(self, workload: Workload) -> None:
        probe.check_filtering(self.box, workload, self.wires)

    def flow_count(self) -> int:
        (count,) = re.findall(
            r"flow_count=(\d+)", self.box.ofctl("dump-aggregate", self.box.bridge)
        )
        return int(count)


@contextmanager
def started(contender: type[_C]) -> Iterator[Trial[_C]]:
    """A new switch and a new contender, at rest, with the peer bound."""
    with Sandbox() as box:
        yield Trial(box, contender(box))


def _plugging(wires: list[Wire], first_ofport: int | None) -> list[Operation]:
    operations = []
    for n, wire in enumerate(wires):
        number = {"ofport_request": first_ofport + n} if first_ofport else {}
        ids, interface = mapping({"iface-id": str(wire.port_id)}), f"{wire.name}_interface"
        operations += [
            insert("Interface", interface, name=wire.name, external_ids=ids, **number),
            insert("Port", wire.name, name=wire.name, interfaces=references([interface])),
        ]
    return [*operations, add_to("Bridge", wires[0].bridge, "ports", [w.name for w in wires])]
