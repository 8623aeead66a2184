"""The lab's own scenarios, for what Tempest cannot test here. Each returns what it measured."""

import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from ipaddress import IPv4Address

from portwright.testing import SandboxError

from ..api import Resource
from ..cloud import tcp
from ..host import STOCK
from ..seeding import seed_rules
from .cloud import FullCloud
from .server import Server
from .settings import HOSTS

_SSH, _ALLOWED, _DENIED = 22, 7000, 7001
_RULES = 3000
_PATIENCE, _SILENCE = 120, 5


def live_migration(cleanup: ExitStack, cloud: FullCloud) -> str:
    """A server moves to the other host and back. One connection lasts, and its rules follow it."""
    first, second = HOSTS
    server = Server(cleanup, cloud, _group(cleanup, cloud, tcp(_SSH), tcp(_ALLOWED)))
    server.boot(first)
    server.wait_for_ssh()
    _serve_echoes(server)
    _check_filtering(cloud, server)
    with _connect(cloud, server, _ALLOWED, _PATIENCE) as connection:
        for host in (second, first):
            server.live_migrate(host)
            if STOCK in cloud.hosts[host].daemons:
                # Neutron 29's stock agent takes the source's inactive binding for another
                # migration, and does not hear of its deletion. Any change makes it look again.
                cloud.api.update("ports", server.port["id"], {"description": f"on {host}"})
            _check_echo(connection)
            _check_filtering(cloud, server)
    return f"from {first} to {second} and back"


def large_group(cleanup: ExitStack, cloud: FullCloud, host: str) -> str:
    """A server in a group of 3,000 rules becomes ACTIVE, and answers SSH."""
    group = _group(cleanup, cloud)
    # No two of these share a prefix or a port, so neither agent can merge any.
    rules = [
        tcp(10_000 + 2 * n, remote_ip_prefix=f"{IPv4Address('100.64.0.0') + 2 * n}/32")
        for n in range(_RULES - 2)
    ]
    # The rules that the checks need are seeded too, which shows that the agent has fetched them.
    rules += [tcp(port, remote_ip_prefix="0.0.0.0/0") for port in (_SSH, _ALLOWED)]
    seed_rules(cloud.controller, group, rules)
    server = Server(cleanup, cloud, group)
    began = time.monotonic()
    server.boot(host)
    active = time.monotonic() - began
    server.wait_for_ssh()
    answered = time.monotonic() - began
    _serve_echoes(server)
    _check_filtering(cloud, server)
    return f"ACTIVE after {active:.0f} s, SSH after {answered:.0f} s"


SCENARIOS: dict[str, Callable[[ExitStack, FullCloud], str]] = {
    f"{__name__}.migration.live": live_migration,
    **{f"{__name__}.large_group.on_{host}": partial(large_group, host=host) for host in HOSTS},
}


def _group(cleanup: ExitStack, cloud: FullCloud, *rules: Resource) -> Resource:
    group = cloud.group(*rules)
    cleanup.callback(cloud.api.delete, "security-groups", group["id"])
    return group


def _serve_echoes(server: Server) -> None:
    for port in (_ALLOWED, _DENIED):
        server.ssh(f"setsid nc -lk -p {port} -e cat </dev/null >/dev/null 2>&1 &")
        server.ssh(f"until netstat -ltn | grep -q ':{port} '; do sleep 1; done")


def _connect(cloud: FullCloud, server: Server, port: int, timeout: float) -> socket.socket:
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(
            cloud.controller.namespace.socket(socket.AF_INET, socket.SOCK_STREAM)
        )
        connection.settimeout(timeout)
        connection.connect((server.address, port))
        on_failure.pop_all()
    return connection


def _check_echo(connection: socket.socket) -> None:
    connection.sendall(b"x")
    if connection.recv(1) != b"x":
        raise SandboxError("the guest closed an allowed connection")


def _check_filtering(cloud: FullCloud, server: Server) -> None:
    with _connect(cloud, server, _ALLOWED, _PATIENCE) as connection:
        _check_echo(connection)
    try:
        _connect(cloud, server, _DENIED, _SILENCE).close()
    except TimeoutError:
        return
    raise SandboxError("a connection that no rule allows was made")
