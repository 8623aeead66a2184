"""A whole cloud comes back after its broker restarts: many agents, one real server, no switch.

Each project has ten hosts, one network, and one group that names itself. While the broker is down,
every project loses a port and every second one a rule, and no host is told.
"""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from lab import Cloud, seed_bindings, seed_ports, seed_rules, tcp, udp
from lab.api import Resource
from lab.controller import TRANSPORT_URL
from lab.processes import write_ini

from .openstack_runs import cpu_seconds, server_pids
from .report import number

_HOSTS_EACH, _PORTS_EACH, _RULES = 10, 10, 100
_AGENTS = "switchless-agents"
_FIRST_TUNNEL_END = IPv4Address("198.19.1.1")


@dataclass
class _Project:
    """A project's objects as the database has them. `hosts` has the host of each port, by id."""

    group: str
    ports: list[Resource]
    hosts: dict[str, str]
    rules: set[str]


def broker_restart(cloud: Cloud, hosts: int) -> Iterator[str]:
    """The lines of a table."""
    controller, daemons = cloud.controller, cloud.controller.daemons
    ends = {f"switchless-{n}": str(_FIRST_TUNNEL_END + n) for n in range(hosts)}
    names = list(ends)
    projects = [_seed(cloud, names[n : n + _HOSTS_EACH]) for n in range(0, hosts, _HOSTS_EACH)]
    folders = {name: controller.directory / name for name in names}
    for project in projects:
        for name in set(project.hosts.values()):
            _configure(folders[name], ends[name], project)

    def logged(text: str) -> int:
        return sum((folder / "agent.log").read_text().count(text) for folder in folders.values())

    def all_in_step() -> bool:
        return all(
            _is_in_step(folders[name], project, set(ends.values()) - {ends[name]})
            for project in projects
            for name in set(project.hosts.values())
        )

    def all_started() -> bool:
        return all(_status(folder).get("in_step") for folder in folders.values())

    def all_reported() -> bool:
        query = f"select host from agents where heartbeat_timestamp >= '{back_at}'"
        return set(names) <= {host for (host,) in controller.sql(query)}

    root = Path(__file__).parents[1]
    command = sys.executable, "-m", "bench.switchless_agents", *folders.values()
    daemons.start(_AGENTS, *command, env={"PYTHONPATH": str(root)})
    try:
        daemons.wait(all_started, "the agents to start", pause=0.5)
        texts = "had no reply", "fetching what was missed", "resync waits"
        before = list(map(logged, texts))
        daemons.stop("broker", kill=True)
        _change_unheard(cloud, projects)
        controller.start_broker()
        start, cpu = time.monotonic(), cpu_seconds(*server_pids(cloud))
        ((back_at,),) = controller.sql("select utc_timestamp()")
        daemons.wait(all_in_step, "every agent to be in step", pause=0.5)
        seconds = time.monotonic() - start
        # A state report that was lost times out only later, and starts another resync.
        daemons.wait(lambda: all_reported() and all_in_step(), "the state reports", pause=0.5)
        cpu = cpu_seconds(*server_pids(cloud)) - cpu
        timeouts, resyncs, waits = (logged(t) - n for t, n in zip(texts, before, strict=True))
    finally:
        daemons.stop(_AGENTS, kill=True)
    yield f"| {hosts} hosts, {hosts * _PORTS_EACH:,} ports | Measured | Target |"
    yield "|---|--:|---|"
    yield f"| From the broker's return until all are in step (s) | {number(seconds)} | |"
    yield f"| Calls that timed out | {timeouts} | 0: {'**missed**' if timeouts else 'met'} |"
    yield f"| Resyncs | {resyncs} | |"
    yield f"| Times that a host found the server busy, and waited | {waits} | |"
    yield f"| The server's CPU for each host, state reports included (s) | {cpu / hosts:.2f} | |"


def _seed(cloud: Cloud, hosts: list[str]) -> _Project:
    controller, network, group = cloud.controller, cloud.network(), cloud.group()
    ports = seed_ports(controller, network, group, _PORTS_EACH * len(hosts))
    places = {port["id"]: hosts[n % len(hosts)] for n, port in enumerate(ports)}
    seed_bindings(controller, network, places)
    rules = seed_rules(controller, group, map(udp, range(1, 2 * _RULES, 2)))
    rules += seed_rules(controller, group, [tcp(22, remote_group_id=group["id"])])
    rules += [rule["id"] for rule in group["security_group_rules"]]
    return _Project(group["id"], ports, places, set(rules))


def _configure(folder: Path, tunnel_end: str, project: _Project) -> None:
    folder.mkdir()
    own = [id_ for id_, host in project.hosts.items() if host == folder.name]
    (folder / "ports.json").write_text(json.dumps(own))
    common = {"host": folder.name, "transport_url": TRANSPORT_URL, "use_stderr": False}
    sections: dict[str, dict[str, object]] = {
        "DEFAULT": common,
        "ovs": {"datapath_type": "netdev", "local_ip": tunnel_end},
        "agent": {"tunnel_types": "vxlan", "l2_population": True, "extensions": "qos"},
        "securitygroup": {"firewall_driver": "openvswitch"},
    }
    write_ini(folder / "agent.ini", sections)


def _change_unheard(cloud: Cloud, projects: list[_Project]) -> None:
    """Leaves the database as the API would: deleting a rule raises its group's revision."""

    def attributes(table: str, id_: str) -> str:
        return f"id = (select standard_attr_id from {table} where id = '{id_}')"

    statements = []
    for number_, project in enumerate(projects):
        port = project.ports.pop()["id"]
        del project.hosts[port]
        statements.append(f"delete from standardattributes where {attributes('ports', port)}")
        if number_ % 2:
            query = f"security_group_id = '{project.group}' and port_range_min = 1"
            ((rule,),) = cloud.controller.sql(f"select id from securitygrouprules where {query}")
            project.rules.remove(rule)
            statements += (
                f"delete from standardattributes where {attributes('securitygrouprules', rule)}",
                "update standardattributes set revision_number = revision_number + 1 "
                f"where {attributes('securitygroups', project.group)}",
            )
    cloud.controller.sql(";".join(statements))


def _status(folder: Path) -> Resource:
    path = folder / "status.json"
    return dict(json.loads(path.read_text())) if path.exists() else {}


def _is_in_step(folder: Path, project: _Project, peers: set[str]) -> bool:
    """By the agent's own account, and by what it holds."""
    status = _status(folder)
    remote = {p["mac_address"] for p in project.ports if project.hosts[p["id"]] != folder.name}
    return bool(
        status["in_step"]
        and set(status["ports"]) == project.hosts.keys()
        and set(status["rules"]) == project.rules
        and set(status["remote_macs"]) == remote
        and set(status["peers"]) >= peers
    )
