"""What one more port, member or peer costs the agent, on a small and on a large VXLAN network."""

import itertools
import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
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
_CHANGES = ("Remote port", "Local port", "Member", "Peer")
_CPU, _WRITTEN = "{} CPU, ms", "{} writes, kB"
_NETWORK = {"id": "net", "provider:network_type": "vxlan", "provider:segmentation_id": 7}
_GROUP = {"id": "web", "security_group_rules": [{"direction": "ingress", "remote_group_id": "web"}]}
_CONFIG = """host = "here"
[uplinks]
local_ip = "192.0.2.1"
l2_population = true
arp_responder = true
"""
_ROOT = Path(__file__).parents[2]
_PATIENCE = 900.0


def remote_ports_row(size: Callable[[int], int]) -> Row:
    sizes = [(size(200), size(20)), (size(20_000), size(700))]
    sides, targets = [], []
    for source, trial in (("", _applied), (" from Neutron", _from_neutron)):
        pair = [
            Side(Portwright.name, partial(trial, ports, peers), f"{ports:,} remote ports{source}")
            for ports, peers in sizes
        ]
        sides += pair
        for figure in (form.format(change) for change in _CHANGES for form in (_CPU, _WRITTEN)):
            small, large = (Value(labelled(side.label, figure), Portwright.name) for side in pair)
            text = f"{figure.partition(',')[0]}{source}, large ÷ small"
            targets.append(Target(text, large, small, 2))
    title = f"One more port or peer, at {sizes[0][1]} and at {sizes[1][1]} peers"
    return Row("remote-ports", title, sides, targets)


def _applied(ports: int, peers: int) -> Figures:
    """A new peer is one whose first port joins the network, and so its flood list."""
    first = IPv4Address("198.18.0.1")
    table = ", ".join(f'h{n} = "{first + n}"' for n in range(peers + _REPEATS))
    numbers = itertools.count(ports + 1)
    new = {
        "Remote port": [_port(next(numbers), "h0", groups=[]) for _ in range(_REPEATS)],
        "Local port": [_port(next(numbers), "here") for _ in range(_REPEATS)],
        "Member": [_port(next(numbers), "h0") for _ in range(_REPEATS)],
        "Peer": [_port(next(numbers), f"h{peers + n}", groups=[]) for n in range(_REPEATS)],
    }
    costs = {}
    with Sandbox() as box:
        agent = box.start_agent(config=f"{_CONFIG}peers = {{{table}}}\n")
        remote = (_port(number, f"h{number % peers}") for number in range(1, ports + 1))
        state = {"networks": [_NETWORK], "security_groups": [_GROUP]}
        agent.apply(state | {"ports": [_port(0, "here"), *remote]})
        # Closing the store empties its log, which would otherwise be copied during some change.
        agent.stop()
        agent.start()
        agent.wait()
        for change in _CHANGES:
            cpu, written = cpu_seconds([agent.pid]), _written(agent.pid)
            for port in new[change]:
                agent.apply({"ports": [port]})
            costs[change] = cpu_seconds([agent.pid]) - cpu, _written(agent.pid) - written
    return _figures(costs)


def _from_neutron(ports: int, peers: int) -> Figures:
    """The real source, store and switch. The tests' stand-in server sends pushes and casts."""
    with Sandbox() as box:
        path = box.directory / "portwright.toml"
        path.write_text(_CONFIG)
        program = "env", f"PYTHONPATH={_ROOT}", sys.executable, "-m", "tests.neutron.large_network"
        ran = box.run(*program, path, box.datapath, ports, peers, _REPEATS, timeout=_PATIENCE)
        return _figures(json.loads(ran.stdout))


def _figures(costs: Mapping[str, tuple[float, int]]) -> Figures:
    figures: dict[str, float] = {}
    for change, (seconds, written) in costs.items():
        figures[_CPU.format(change)] = seconds * 1000 / _REPEATS
        figures[_WRITTEN.format(change)] = written / 1000 / _REPEATS
    return figures


def _port(number: int, host: str, groups: Sequence[str] = ("web",)) -> dict[str, Any]:
    return {
        "id": f"port-{number}",
        "network_id": "net",
        "mac_address": "fa:16:3e:" + number.to_bytes(3).hex(":"),
        "fixed_ips": [{"ip_address": str(IPv4Address("10.0.0.1") + number)}],
        "security_groups": groups,
        "binding:host_id": host,
    }


def _written(pid: int) -> int:
    """The bytes that a process has passed to `write`, which leaves out what it sends on sockets."""
    (count,) = re.findall(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())
    return int(count)
