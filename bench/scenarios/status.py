"""How long `portwright status` takes, beside a Python that does nothing."""

import subprocess
import sys
import time

from bench.contenders import Portwright
from bench.row import Row, Side
from bench.targets import Target, Value
from bench.trial import Figures
from portwright.testing import Sandbox

_ELAPSED, _BARE = "Start to exit, ms", "Bare Python"
_RUNS, _PORTS = 10, 50


def status_row() -> Row:
    ours, bare = Value(_ELAPSED, Portwright.name), Value(_ELAPSED, _BARE)
    target = Target(f"Start to exit, {Portwright.name} ÷ {_BARE}", ours, bare, 15)
    sides = [Side(Portwright.name, _status), Side(_BARE, lambda: _time("-c", "pass"))]
    return Row("status", f"The status command, {_PORTS} ports", sides, [target])


def _status() -> Figures:
    ports = [
        {"id": f"port-{n}", "network_id": "net", "mac_address": f"fa:16:3e:00:00:{n:02x}"}
        for n in range(_PORTS)
    ]
    with Sandbox() as box:
        box.start_agent().apply({"networks": [{"id": "net"}], "ports": ports})
        return _time("-m", "portwright", "status", "--socket", box.env["PORTWRIGHT_SOCKET"])


def _time(*arguments: str) -> Figures:
    times = []
    for _ in range(_RUNS):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        times.append((time.perf_counter() - start) * 1000)
    return {_ELAPSED: times}
