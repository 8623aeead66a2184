"""The orders of events that are timed. Each trial has a new switch and a new contender."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.contenders import Contender
from bench.ovsdb import Operation, Transaction, add_to, insert, mapping, references
from bench.probe import Stopwatch, check_filtering
from bench.workload import PEER, Workload
from portwright.testing import Sandbox, Wire, wait_until

Figures = dict[str, float]
"""What one trial measured, by a name that ends in its unit. Less is better."""

Scenario = Callable[[type[Contender], Workload], Figures]


class _Trial:
    def __init__(self, box: Sandbox, contender: Contender, workload: Workload) -> None:
        self._box = box
        self._contender = contender
        self._workload = workload
        self._peer = box.add_wire(PEER.id)
        self.rest()
        self._wires = box.add_wires((port.id for port in workload.ports), plug=False)
        self.submit = contender.prepare(workload)
        # ovs-vsctl would add the start of a process to every contender's time.
        self.plug = Transaction(box.rundir / "db.sock", "Open_vSwitch", _plugging(self._wires))

    def rest(self) -> None:
        """Wait until the contender and the switch have nothing left to do."""
        self._contender.wait()
        pids = [self._box.switch_pid, *self._contender.pids]
        wait_until(lambda: _are_idle(pids), f"{self._contender.name} to come to rest")

    def time(self, trigger: Callable[[], object]) -> Figures:
        serve_dhcp = not self._contender.answers_dhcp
        stopwatch = Stopwatch(self._workload, self._wires, self._peer, serve_dhcp=serve_dhcp)
        times = stopwatch.time(trigger)
        # No waiting for the contender here: it must really have been finished.
        check_filtering(self._box, self._workload, self._wires, self._peer)
        self._contender.wait()
        return {"DHCP offer, ms": times.dhcp * 1000, "All rules, ms": times.rules * 1000}


@contextmanager
def _trial(contender: type[Contender], workload: Workload) -> Iterator[_Trial]:
    with Sandbox() as box:
        yield _Trial(box, contender(box), workload)


def state_first(contender: type[Contender], workload: Workload) -> Figures:
    """The contender knows the ports and their rules. The clock starts with the plug."""
    with _trial(contender, workload) as trial:
        trial.submit()
        trial.rest()
        figures = trial.time(trial.plug.send)
        trial.plug.finish()
        return figures


def plug_first(contender: type[Contender], workload: Workload) -> Figures:
    """The devices are on the bridge. The clock starts as their state is submitted."""
    with _trial(contender, workload) as trial:
        trial.plug.send()
        trial.plug.finish()
        trial.rest()
        return trial.time(trial.submit)


def _plugging(wires: list[Wire]) -> list[Operation]:
    operations = []
    for wire in wires:
        ids, interface = mapping({"iface-id": str(wire.port_id)}), f"{wire.name}_interface"
        operations += [
            insert("Interface", interface, name=wire.name, external_ids=ids),
            insert("Port", wire.name, name=wire.name, interfaces=references([interface])),
        ]
    return [*operations, add_to("Bridge", wires[0].bridge, "ports", [w.name for w in wires])]


def _are_idle(pids: list[int], window: float = 0.1) -> bool:
    before = _cpu_seconds(pids)
    time.sleep(window)
    return _cpu_seconds(pids) - before < window / 10


def _cpu_seconds(pids: list[int]) -> float:
    threads = (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in threads) / 1e9
