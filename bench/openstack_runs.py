"""What the benchmark does to one agent, on a new host of the lab each time."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from lab import PORTWRIGHT, STOCK, Cloud, Host, Traffic, endpoint, seed_ports, seed_rules, udp
from lab.api import Resource
from portwright.testing import SandboxError, wait_until

from .openstack_probe import Probe, Target

_PATIENCE = 1200.0
_FIRST_PORT, _DENIED_PORT = 10_000, 9
_QUIET_FOR, _QUIET_SHARE = 1.0, 0.2


def cold(
    cloud: Cloud, agent: str, sizes: Sequence[int], repeats: int
) -> dict[int, dict[str, float]]:
    """One port, plugged as soon as it is bound, in a group that its host has never seen.

    Each repeat has a port and a group of its own. A time is the median of the repeats.
    """
    network = cloud.network()
    cases = [(rules, cloud.group()) for _ in range(repeats) for rules in sizes]
    ports = [cloud.port(network, None, [group]) for _, group in cases]
    for rules, group in cases:
        seed_rules(cloud.controller, group, map(udp, _numbers(rules)))
    runs: dict[int, list[dict[str, float]]] = {rules: [] for rules in sizes}
    with _host(cloud, agent) as host:
        sender = _sender(cloud, host, network)
        for (rules, _), port in zip(cases, ports, strict=True):
            target = Target(host.box.add_wire(port["id"], plug=False), endpoint(port), asks=True)
            come_to_rest(cloud, host, agent)
            with Probe(sender, [target], _numbers(rules)[-1], _DENIED_PORT) as probe:
                active = _plug_all(cloud, host, [port], {port["id"]: target}, ahead=False)
                wait_until(lambda probe=probe: probe.done, "the last rule", _PATIENCE)  # type: ignore[misc]
            offer = (target.offered or 0) - (target.start or 0)
            times = {"offer": offer, "active": active, "enforced": probe.slowest()}
            runs[rules].append(times | {"leaked": target.leaked})
    return {
        rules: {key: (sum if key == "leaked" else median)([r[key] for r in own]) for key in own[0]}
        for rules, own in runs.items()
    }


def plugging(
    cloud: Cloud, agent: str, ports: int, rules: int, *, ahead: bool, restart: bool = False
) -> dict[str, float]:
    """With `ahead`, all ports are bound, the agent comes to rest, and all are plugged at once.
    Otherwise each is plugged as soon as its binding returns. Times are the slowest port's.

    `restart` adds the CPU time that the agent's restart then costs the server.
    """
    network, group, numbers = cloud.network(), cloud.group(), _numbers(rules)
    unbound = seed_ports(cloud.controller, network, group, ports)
    rule_ids = seed_rules(cloud.controller, group, map(udp, numbers))
    with _host(cloud, agent) as host:
        sender = _sender(cloud, host, network)
        wires = host.box.add_wires((port["id"] for port in unbound), plug=False)
        targets = {p["id"]: Target(w, endpoint(p)) for p, w in zip(unbound, wires, strict=True)}

        if ahead:
            for port in unbound:
                _bind(cloud, host, port)
            come_to_rest(cloud, host, agent)
        with Probe(sender, list(targets.values()), numbers[-1], _DENIED_PORT) as probe:
            active = _plug_all(cloud, host, unbound, targets, ahead=ahead)
            wait_until(lambda: probe.done, "the rules to be in force", _PATIENCE)
        leaked = sum(target.leaked for target in targets.values())
        figures = {"enforced": probe.slowest(), "active": active, "leaked": leaked}
        if ahead:
            come_to_rest(cloud, host, agent)
            again = [Target(t.wire, t.address, time.monotonic()) for t in targets.values()]
            with Probe(sender, again, numbers[0], numbers[-1]) as probe:
                cloud.api.delete("security-group-rules", rule_ids[-1])
                wait_until(lambda: probe.done, "the rule to be gone", _PATIENCE)
            if not all(target.leaked for target in again):
                raise SandboxError("the rule passed nothing before it was deleted")
            figures["deleted"] = probe.slowest()
        if restart:
            figures["restart"] = _restart_cost(cloud, host, agent)
        return figures


def handover(cloud: Cloud, firewall: str) -> dict[str, float]:
    """The longest interruption of a stream between two hosts, either way, by kind of network."""
    figures: dict[str, float] = {}
    with _host(cloud, STOCK) as other, _host(cloud, STOCK, firewall) as host, ExitStack() as stack:
        group, streams, denied = cloud.group(udp(5000)), [], []
        for kind in ("vxlan", "vlan"):
            network = cloud.network(kind)
            there, here = (cloud.boot(h, cloud.port(network, h, [group])) for h in (other, host))
            cloud.api.wait_for_status([there.id, here.id])
            for way in ((there, here), (here, there)):
                streams.append((kind, stack.enter_context(Traffic(*way, 5000))))
            denied.append(stack.enter_context(Traffic(there, here, 5001)))

        @contextmanager
        def measuring(step: str) -> Iterator[None]:
            begins = [stream.wait_until_flowing() for _, stream in streams]
            yield
            for (kind, stream), begin in zip(streams, begins, strict=True):
                gap = stream.interruption(begin, stream.wait_until_flowing())
                figures[f"{step} {kind}"] = max(gap, figures.get(f"{step} {kind}", 0))

        with measuring("adoption"):
            host.daemons.stop(STOCK)
            host.start_portwright()
            host.wait_for_log("removed the tunnel bridge")
        with measuring("release"):
            host.daemons.stop(PORTWRIGHT)
            host.portwright("release").check_returncode()
            host.start(STOCK)
    return figures | {"leaked": sum(len(stream.arrived) for stream in denied)}


@contextmanager
def _host(cloud: Cloud, agent: str, firewall: str = "openvswitch") -> Iterator[Host]:
    host = cloud.add_host()
    try:
        host.settings["securitygroup"]["firewall_driver"] = firewall
        host.start(agent)
        cloud.wait_for_agents(host)
        yield host
    finally:
        cloud.remove_host(host)


def _numbers(rules: int) -> range:
    """The UDP ports that a group's rules allow. With gaps between them, no two rules merge."""
    return range(_FIRST_PORT, _FIRST_PORT + 2 * rules, 2)


def _sender(cloud: Cloud, host: Host, network: Resource) -> Target:
    own = cloud.port(network, host, [], port_security_enabled=False)
    sender = Target(host.box.add_wire(own["id"], plug=False), endpoint(own))
    host.plug([(sender.wire.name, own)])
    cloud.api.wait_for_status([own["id"]])
    return sender


def _bind(cloud: Cloud, host: Host, port: Resource) -> None:
    fields = {"binding:host_id": host.name, "device_owner": "compute:nova"}
    cloud.api.update("ports", port["id"], fields)


def _plug_all(
    cloud: Cloud, host: Host, ports: list[Resource], targets: dict[str, Target], *, ahead: bool
) -> float:
    """Returns the longest time from a port's plug to its being ACTIVE."""

    def plug() -> None:
        for batch in [ports] if ahead else ([port] for port in ports):
            if not ahead:
                _bind(cloud, host, batch[0])
            for port in batch:
                targets[port["id"]].start = time.monotonic()
            host.plug((targets[port["id"]].wire.name, port) for port in batch)

    took: dict[str, float] = {}
    query = (
        f"select id from ports where status = 'ACTIVE' and network_id = '{ports[0]['network_id']}'"
    )

    def all_active() -> bool:
        time.sleep(0.1 if len(ports) > 1 else 0.03)
        if plugged.done():
            plugged.result()
        for (id_,) in cloud.controller.sql(query):
            if id_ in targets:
                took.setdefault(id_, time.monotonic() - (targets[id_].start or 0))
        return len(took) == len(targets)

    with ThreadPoolExecutor(1) as thread:
        plugged = thread.submit(plug)
        wait_until(all_active, "the ports to be ACTIVE", _PATIENCE)
    return max(took.values())


def _restart_cost(cloud: Cloud, host: Host, agent: str) -> float:
    come_to_rest(cloud, host, agent)
    query = f"select started_at from agents where host = '{host.name}'"
    started = cloud.controller.sql(query)
    host.daemons.stop(agent)
    before = cpu_seconds(*server_pids(cloud))
    host.start(agent)
    host.daemons.wait(lambda: cloud.controller.sql(query) != started, "the agent", pause=0.5)
    come_to_rest(cloud, host, agent)
    return cpu_seconds(*server_pids(cloud)) - before


def come_to_rest(cloud: Cloud, host: Host, agent: str) -> None:
    """Waits until the agent, its switch and the server have been nearly idle for a while."""
    pids = host.daemons.pid(agent), host.box.switch_pid, *server_pids(cloud)

    def quiet() -> bool:
        before = cpu_seconds(*pids)
        time.sleep(_QUIET_FOR)
        return cpu_seconds(*pids) - before < _QUIET_FOR * _QUIET_SHARE

    # The stock agent polls every second, so it may look idle just before it starts on a change.
    rounds = 3 if agent == STOCK else 1
    wait_until(lambda: all(quiet() for _ in range(rounds)), "the agent to rest", _PATIENCE)


def server_pids(cloud: Cloud) -> list[int]:
    """The database, and the RPC server with its workers."""
    database, rpc = map(cloud.controller.daemons.pid, ("database", "rpc"))
    lists = Path(f"/proc/{rpc}/task").glob("*/children")
    return [database, rpc, *(int(pid) for path in lists for pid in path.read_text().split())]


def cpu_seconds(*pids: int) -> float:
    texts = (Path(f"/proc/{pid}/stat").read_text() for pid in pids)
    ticks = sum(sum(map(int, text.rpartition(")")[2].split()[11:15])) for text in texts)
    return ticks / os.sysconf("SC_CLK_TCK")
