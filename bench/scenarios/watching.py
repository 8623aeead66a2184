"""What `watch` and `capture` of one busy port cost the first packets of new ports."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, islice
from threading import Event

from bench.contenders import Portwright
from bench.row import Row, Side
from bench.scenarios.queue import visit
from bench.targets import Target, Value
from bench.trial import Figures, Trial, started
from bench.workload import PEER, Workload
from portwright.testing import frames, wait_until

_IDLE, _WATCHED = "DHCP offer with neither, ms", "DHCP offer while both run, ms"
_RULES = 10
# About 1,000 denied packets a second, which is over both commands' rates, for a minute at most.
_BURST, _GAP, _MOST_BURSTS = 10, 0.01, 6_000


def watching_row(count: int) -> Row:
    watched, idle = Value(_WATCHED, Portwright.name), Value(_IDLE, Portwright.name)
    target = Target("DHCP offer, while both run ÷ with neither", watched, idle, 2)
    side = Side(Portwright.name, lambda: _first_packets(count))
    return Row("watch", "New port while another is watched and captured", [side], [target])


def _first_packets(count: int) -> Figures:
    busy, newcomer = Workload(1, _RULES), Workload(1, _RULES, first=1)
    (port,) = busy.ports
    with started(Portwright) as trial:
        trial.bind(busy)
        trial.plug(newcomer)
        with _scanning(trial, busy):
            figures = {_IDLE: [visit(trial, newcomer) for _ in range(count)]}
            capture = trial.box.directory / "capture.pcap"
            with (
                _running(trial, "watch", port.id),
                _running(trial, "capture", port.id, "-w", str(capture)),
            ):
                wait_until(lambda: capture.stat().st_size > 1000, "captured packets")
                figures[_WATCHED] = [visit(trial, newcomer) for _ in range(count)]
        return figures


@contextmanager
def _scanning(trial: Trial[Portwright], busy: Workload) -> Iterator[None]:
    """The port itself sends, from an address that is not its own, so that all is dropped."""
    (port,), stop = busy.ports, Event()
    forged = port.endpoint._replace(ip=PEER.endpoint.ip)
    packets = cycle([frames.udp(forged, PEER.endpoint, 9, n) for n in range(1, 101)])

    def scan() -> None:
        for _ in range(_MOST_BURSTS):
            for frame in islice(packets, _BURST):
                trial.wires[port.id].send(frame)
            if stop.wait(_GAP):
                return
        raise RuntimeError("the scan ended before the measurement did")

    with ThreadPoolExecutor(1) as background:
        scanning = background.submit(scan)
        try:
            yield
        finally:
            stop.set()
        scanning.result()


@contextmanager
def _running(trial: Trial[Portwright], command: str, *arguments: str) -> Iterator[None]:
    log = trial.box.directory / f"{command}.log"
    process = trial.box.spawn(sys.executable, "-m", "portwright", command, *arguments, log=log)
    try:
        wait_until(lambda: "Ctrl-C" in log.read_text(), f"{command} to start")
        yield
        if process.poll() is not None:
            raise RuntimeError(f"{command} ended early: {log.read_text()[-500:]}")
    finally:
        process.kill()
        process.wait()
