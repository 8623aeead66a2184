"""What one more port or peer costs the agent, on a small and on a large VXLAN network."""

import re
from collections.abc import Callable
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from bench.contenders import Portwright
from bench.processes import cpu_seconds
from bench.row import Row, Side, labelled
from bench.targets import Target, Value
from bench.trial import Figures
from portwright.testing import Sandbox

_REPEATS = 20
_CHANGES = ("Remote port", "Local port", "Peer")
_CPU, _WRITTEN = "{} CPU, ms", "{} writes, kB"
_NETWORK = {"id": "net", "provider:network_type": "vxlan", "provider:segmentation_id": 7}


def remote_ports_row(size: Callable[[int], int]) -> Row:
    sizes = [(size(200), size(20)), (size(20_000), size(700))]
    sides = [
        Side(Portwright.name, partial(_one_more, ports, peers), f"{ports:,} remote ports")
        for ports, peers in sizes
    ]
    targets = []
    for figure in (form.format(change) for change in _CHANGES for form in (_CPU, _WRITTEN)):
        small, large = (Value(labelled(side.label, figure), Portwright.name) for side in sides)
        targets.append(Target(f"{figure.partition(',')[0]}, large ÷ small", large, small, 2))
    title = f"One more port or peer, at {sizes[0][1]} and at {sizes[1][1]} peers"
    return Row("remote-ports", title, sides, targets)


def _one_more(ports: int, peers: int) -> Figures:
    """A new peer is one whose first port joins the network, and so its flood list."""
    first = IPv4Address("198.18.0.1")
    table = ", ".join(f'h{n} = "{first + n}"' for n in range(peers + _REPEATS))
    config = (
        'host = "here"\n[uplinks]\nlocal_ip = "192.0.2.1"\n'
        f"l2_population = true\narp_responder = true\npeers = {{{table}}}\n"
    )
    hosts = (["h0"] * _REPEATS, ["here"] * _REPEATS, [f"h{peers + n}" for n in range(_REPEATS)])
    figures: dict[str, float] = {}
    with Sandbox() as box:
        agent = box.start_agent(config=config)
        remote = (_port(number, f"h{number % peers}") for number in range(1, ports + 1))
        agent.apply({"networks": [_NETWORK], "ports": [_port(0, "here"), *remote]})
        agent.wait()
        for round_, (change, places) in enumerate(zip(_CHANGES, hosts, strict=True), 1):
            cpu, written = cpu_seconds([agent.pid]), _written(agent.pid)
            for number, host in enumerate(places, ports + round_ * _REPEATS):
                agent.apply({"ports": [_port(number, host)]})
            figures[_CPU.format(change)] = (cpu_seconds([agent.pid]) - cpu) * 1000 / _REPEATS
            figures[_WRITTEN.format(change)] = (_written(agent.pid) - written) / 1000 / _REPEATS
    return figures


def _port(number: int, host: str) -> dict[str, Any]:
    return {
        "id": f"port-{number}",
        "network_id": "net",
        "mac_address": "fa:16:3e:" + number.to_bytes(3).hex(":"),
        "fixed_ips": [{"ip_address": str(IPv4Address("10.0.0.1") + number)}],
        "binding:host_id": host,
    }


def _written(pid: int) -> int:
    """The bytes that a process has passed to `write`, which leaves out what it sends on sockets."""
    (count,) = re.findall(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())
    return int(count)
