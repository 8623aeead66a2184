"""What one host's resync costs the server, under the stock agent and under Portwright.

The server finds the agent's last report too old, as after an outage, and answers `revived`. That is
the stock agent's cue for its full sync. Portwright then fetches what may have changed, so its full
fetch is measured too, after a SIGHUP.
"""

import re
import signal
import time
from collections.abc import Callable, Iterator

from lab import PORTWRIGHT, STOCK, Cloud, Host, seed_bindings, seed_ports, seed_rules, udp

from .openstack_runs import come_to_rest, cpu_seconds, server_pids

_REPORT_INTERVAL = 3
_MOST = 0.5
_TARGET_SIZE = (50, 1000)
_BEGINS = {STOCK: "Agent out of sync with plugin", PORTWRIGHT: "fetching "}
_ENDS = {STOCK: "Configuration for devices up", PORTWRIGHT: "reported port"}


def resync(cloud: Cloud, ports: int, rules: int) -> Iterator[str]:
    """The lines of a table."""
    (stock,), ours = (_costs(cloud, agent, ports, rules) for agent in (STOCK, PORTWRIGHT))
    size = f"{ports} ports, {rules:,} rules"
    yield f"| The server's CPU (s), at {size} | Stock | Portwright | Share | Target |"
    yield "|---|--:|--:|--:|---|"
    for case, cost in zip(("A resync after an outage", "A full fetch"), ours, strict=True):
        verdict = "met" if cost <= _MOST * stock else "**missed**"
        target = f"≤ {_MOST}: {verdict}" if (ports, rules) == _TARGET_SIZE else ""
        yield f"| {case} | {stock:.2f} | {cost:.2f} | {cost / stock:.2f} | {target} |"


def _costs(cloud: Cloud, agent: str, count: int, rules: int) -> list[float]:
    controller, network, group = cloud.controller, cloud.network(), cloud.group()
    host = cloud.add_host()
    try:
        ports = seed_ports(controller, network, group, count)
        seed_bindings(controller, network, {port["id"]: host.name for port in ports})
        seed_rules(controller, group, map(udp, range(1, 2 * rules, 2)))
        host.box.add_bridge()
        wires = host.box.add_wires((port["id"] for port in ports), plug=False)
        host.plug((wire.name, port) for wire, port in zip(wires, ports, strict=True))
        host.settings["agent"]["report_interval"] = _REPORT_INTERVAL
        _follow(cloud, host, agent, lambda: host.start(agent), _ENDS[agent])
        cloud.api.wait_for_status(port["id"] for port in ports)
        aged = f"update agents set heartbeat_timestamp = '2020-01-01' where host = '{host.name}'"
        cues: list[Callable[[], object]] = [lambda: controller.sql(aged)]
        if agent == PORTWRIGHT:
            cues.append(lambda: host.daemons.signal(agent, signal.SIGHUP))
        # The stock agent takes longer, and the reports that it sends meanwhile are not its resync.
        pids, start = server_pids(cloud), time.monotonic()
        before = cpu_seconds(*pids)
        time.sleep(2 * _REPORT_INTERVAL)
        at_rest = (cpu_seconds(*pids) - before) / (time.monotonic() - start)
        costs = []
        for cue in cues:
            before, start = cpu_seconds(*pids), time.monotonic()
            _follow(cloud, host, agent, cue, f"{_BEGINS[agent]}.*{_ENDS[agent]}")
            costs.append(cpu_seconds(*pids) - before - at_rest * (time.monotonic() - start))
        return costs
    finally:
        cloud.remove_host(host)


def _follow(cloud: Cloud, host: Host, agent: str, cue: Callable[[], object], pattern: str) -> None:
    """Gives the cue, and waits for the agent to log what matches, and then to rest."""
    daemons, since = host.daemons, len(host.daemons.log(agent))
    cue()
    daemons.wait(lambda: re.search(pattern, daemons.log(agent)[since:], re.DOTALL), pattern, 0.2)
    come_to_rest(cloud, host, agent)
