"""What the benchmark does to one agent, on a new host of the lab each time."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lab import PORTWRIGHT, STOCK, Cloud, Host, Traffic, endpoint, seed_rules, udp
from lab.api import Resource
from portwright.testing import SandboxError, wait_until

from .openstack_probe import Probe, Target

_PATIENCE = 1200.0
_FIRST_PORT, _DENIED_PORT = 10_000, 9
_QUIET_FOR, _QUIET_SHARE = 3.0, 0.15


def plugging(cloud: Cloud, agent: str, ports: int, rules: int, *, ahead: bool) -> dict[str, float]:
    """With `ahead`, all ports are bound, the agent comes to rest, and all are plugged at once.
    Otherwise each is plugged as soon as its binding returns. Times are the slowest port's."""
    with _host(cloud, agent) as host:
        network, group = cloud.network(), cloud.group()
        own = cloud.port(network, host, [], port_security_enabled=False)
        sender = Target(host.box.add_wire(own["id"], plug=False), endpoint(own))
        host.plug([(sender.wire.name, own)])
        cloud.api.wait_for_status([own["id"]])
        unbound = [cloud.port(network, None, [group]) for _ in range(ports)]
        numbers = range(_FIRST_PORT, _FIRST_PORT + 2 * rules, 2)
        rule_ids = seed_rules(cloud.controller, group, map(udp, numbers))
        wires = host.box.add_wires((port["id"] for port in unbound), plug=False)
        targets = {p["id"]: Target(w, endpoint(p)) for p, w in zip(unbound, wires, strict=True)}

        if ahead:
            for port in unbound:
                _bind(cloud, host, port)
            _come_to_rest(host, agent)
        with Probe(sender, list(targets.values()), numbers[-1], _DENIED_PORT) as probe:
            active = _plug_all(cloud, host, unbound, targets, ahead=ahead)
            wait_until(lambda: probe.done, "the rules to be in force", _PATIENCE)
        leaked = sum(target.leaked for target in targets.values())
        figures = {"enforced": probe.slowest(), "active": active, "leaked": leaked}
        if ahead:
            _come_to_rest(host, agent)
            again = [Target(t.wire, t.address, time.monotonic()) for t in targets.values()]
            with Probe(sender, again, numbers[0], numbers[-1]) as probe:
                cloud.api.delete("security-group-rules", rule_ids[-1])
                wait_until(lambda: probe.done, "the rule to be gone", _PATIENCE)
            if not all(target.leaked for target in again):
                raise SandboxError("the rule passed nothing before it was deleted")
            figures["deleted"] = probe.slowest()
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
        time.sleep(0.1)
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


def _come_to_rest(host: Host, agent: str) -> None:
    """Waits until the agent and its switch have been nearly idle for a while."""

    def seconds() -> float:
        paths = (
            Path(f"/proc/{pid}/stat") for pid in (host.daemons.pid(agent), host.box.switch_pid)
        )
        ticks = (
            sum(map(int, path.read_text().rpartition(")")[2].split()[11:15])) for path in paths
        )
        return sum(ticks) / os.sysconf("SC_CLK_TCK")

    def quiet() -> bool:
        before = seconds()
        time.sleep(_QUIET_FOR)
        return seconds() - before < _QUIET_FOR * _QUIET_SHARE

    wait_until(lambda: quiet() and quiet(), "the agent to come to rest", _PATIENCE)
