"""The drill's cloud: two Portwright hosts, and a client and a server for each ticket."""

import random
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lab import PORTWRIGHT, Cloud, Host, Vm, tcp

HOSTS = ("one", "two")
_SERVICES = (22, 443, 636, 2049, 3306, 5432, 5672, 6379, 8080, 9092, 9200, 11211)
_BLOCKLIST = Path(__file__).parents[2] / "examples/blocklist"
# It takes several full-sized packets, so a wrong MTU stops it.
_REQUEST = bytes(8000)
_TIMEOUT = 1.0


@dataclass
class Connection:
    """What one ticket is about. `source` is the address that the client really sends from."""

    client: Vm
    server: Vm
    server_host: Host
    port: int
    source: str

    def __str__(self) -> str:
        return f"{self.client.ip} cannot use {self.server.ip} on tcp port {self.port}."

    def works(self) -> bool:
        """Whether one request arrives whole."""
        listener = self.server.guest.listen(self.port)
        listener.settimeout(_TIMEOUT)
        with suppress(OSError), self.client.guest.socket(socket.AF_INET, socket.SOCK_STREAM) as out:
            out.settimeout(_TIMEOUT)
            out.bind((self.source, 0))
            out.connect((self.server.ip, self.port))
            out.sendall(_REQUEST)
            accepted, peer = listener.accept()
            while peer[1] != out.getsockname()[1]:  # An earlier try has left this one behind.
                accepted.close()
                accepted, peer = listener.accept()
            accepted.settimeout(_TIMEOUT)
            with accepted, accepted.makefile("rb") as request:
                return request.read(len(_REQUEST)) == _REQUEST
        return False

    @contextmanager
    def retried(self) -> Iterator[None]:
        """The client keeps trying, so that there is traffic to count, watch and capture."""
        stop = threading.Event()

        def retry() -> None:
            while not stop.wait(0.2):
                self.works()

        (thread := threading.Thread(target=retry, daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


class Site:
    """One VXLAN network, on which the group `clients` may use the services of `servers`."""

    def __init__(self, cloud: Cloud, tickets: int) -> None:
        self.cloud = cloud
        self.hosts = {name: _start_host(cloud, name) for name in HOSTS}
        self.network = cloud.network()
        self.clients, self.servers = cloud.group(name="clients"), cloud.group(name="servers")
        services = random.sample(_SERVICES, tickets)
        for service in services:
            cloud.rule(self.servers, tcp(service, remote_group_id=self.clients["id"]))
        for host in self.hosts.values():
            host.wait_for_log("in step with Neutron")
            host.wait_until_serving()
        # Each ticket has guests of its own, so that no counter tells of an earlier fault.
        self.connections = [self._connect(n, port) for n, port in enumerate(services, start=1)]
        cloud.api.wait_for_status(vm.id for c in self.connections for vm in (c.client, c.server))

    def _connect(self, number: int, service: int) -> Connection:
        near, far = random.sample(list(self.hosts.values()), 2)
        client = self._boot(near, self.clients["id"], f"client-{number}")
        server = self._boot(far, self.servers["id"], f"server-{number}")
        return Connection(client, server, far, service, client.ip)

    def _boot(self, host: Host, group: str, name: str) -> Vm:
        vm = self.cloud.boot(host, self.cloud.port(self.network, host, [{"id": group}], name=name))
        vm.guest.run("ip", "link", "set", "eth0", "mtu", self.network["mtu"])
        return vm


def blocklist_file(host: Host) -> Path:
    return host.box.directory / "blocked.txt"


def policy_file(host: Host) -> Path:
    return host.box.directory / "policy.yaml"


def _start_host(cloud: Cloud, name: str) -> Host:
    """Its agent has the example blocklist and an operator's policy file, both empty."""
    host = cloud.add_host(name)
    directory = host.box.directory
    (package := directory / "blocklist-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: blocklist\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[portwright.features]\nblocklist=blocklist:Blocklist"
    )
    host.env["PYTHONPATH"] = f"{directory}:{_BLOCKLIST}"
    blocklist_file(host).touch()
    policy_file(host).write_text("security_groups: []")
    (settings := directory / "portwright.toml").write_text(
        'extensions = ["blocklist"]\n'
        f'extension.blocklist = {{path = "{blocklist_file(host)}", interval = 0.5}}\n'
    )
    host.settings["portwright"] = {"config_file": settings, "policy_files": policy_file(host)}
    # With the usual 30 s, the drill would mostly wait for an agent to notice an outage.
    host.settings["agent"]["report_interval"] = 4
    host.start(PORTWRIGHT)
    return host
