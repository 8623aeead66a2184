"""The controller: database, broker and Neutron's servers, and the cables between the hosts."""

import re
import shutil
import socket
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from portwright.testing import Sandbox
from portwright.testing.namespace import Keeper

from .api import PORT, Api
from .plugins import Plugin, plugin_environment, with_plugins
from .processes import PATIENCE, VENV, Daemons, Sections, environment, merged, program, write_ini

ADDRESS = "198.18.0.1"
BROKER_PASSWORD = "lab-broker-password"
TRANSPORT_URL = f"rabbit://lab:{BROKER_PASSWORD}@{ADDRESS}:5672/"
TLS_TRANSPORT_URL = TRANSPORT_URL.replace(":5672", ":5671")
CABLES = ("management", "underlay", "vlans", "flat")
_QUOTAS = ("port", "network", "subnet", "router", "security_group", "security_group_rule")
# The server's own record of each report is what tests judge an agent by.
_TRACED = ("neutron.plugins.ml2.rpc",)
_QUIET = ("amqp", "oslo.messaging", "oslo_messaging", "sqlalchemy", "stevedore", "oslo_policy")


class Controller:
    """Its namespace also holds one Linux bridge for each of `CABLES`, as the physical network.

    `shared` are settings that every service of the cloud gets, on any host.
    """

    def __init__(
        self,
        cleanup: ExitStack,
        mechanism_drivers: str,
        shared: Sections,
        plugins: Collection[Plugin] = (),
    ) -> None:
        self.shared = shared
        self.plugins = plugins
        self.directory = Path(tempfile.mkdtemp(prefix="portwright-", dir="/tmp"))
        cleanup.callback(shutil.rmtree, self.directory, ignore_errors=True)
        keeper = Keeper(self.directory, environment() | plugin_environment(plugins), rootless=False)
        cleanup.callback(keeper.close)
        self.namespace = keeper.home()
        # oslo.messaging's queue manager keeps files there, which must go with the lab.
        self.namespace.run("mount", "-t", "tmpfs", "tmpfs", "/dev/shm")
        self.certificate = self.directory / "broker.pem"
        self.daemons = Daemons(self.namespace.spawn, self.directory)
        self.api = Api(self.namespace.socket)
        self._venv = VENV
        self._database = self.directory / "db.sock"
        self._files = self._configure(mechanism_drivers)
        self.namespace.sysctl({"ipv6/conf/default/disable_ipv6": 1})
        bridges = (f"link add {name} up type bridge mcast_snooping 0" for name in CABLES)
        self.namespace.ip(["link set lo up", *bridges, f"address add {ADDRESS}/24 dev management"])

    def start(self) -> None:
        self._run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"),
            *("-subj", "/CN=broker", "-addext", f"subjectAltName=IP:{ADDRESS}"),
            *("-out", self.certificate, "-keyout", self.certificate.with_suffix(".key")),
        )
        self.daemons.start("epmd", "epmd", "-address", "127.0.0.1")
        self.start_broker(wait=False)
        self._start_database()
        self._run(program("neutron-db-manage", self._venv), *self._files, "upgrade", "heads")
        self.daemons.wait(lambda: self.listens(ADDRESS, 5672), "RabbitMQ")
        self._start_neutron()

    def lay_cables(self, box: Sandbox, number: int) -> None:
        self.namespace.ip(
            f"link add {cable}{number} up master {cable} type veth "
            f"peer name {cable} netns {box.switch_pid}"
            for cable in CABLES
        )

    def restart_servers(self) -> None:
        """Kills Neutron's servers, and returns once the new ones answer."""
        self.change_drivers(self._mechanism_drivers)

    def change_drivers(self, mechanism_drivers: str) -> None:
        """Restarts Neutron's servers with these."""
        for name in filter(self.daemons.__contains__, ("api", "rpc")):
            self.daemons.stop(name, kill=True)
        self._configure(mechanism_drivers)
        self._start_neutron()

    def upgrade(self, venv: Path) -> None:
        """Replaces Neutron's servers by those of another environment, on the same database."""
        for name in filter(self.daemons.__contains__, ("api", "rpc")):
            self.daemons.stop(name, kill=True)
        self._venv = venv
        self._configure(self._mechanism_drivers)
        self._run(program("neutron-db-manage", venv), *self._files, "upgrade", "heads")
        self._start_neutron()

    def reports(self, port_id: str) -> list[tuple[str, str]]:
        """Each report of a port that the server has had: its host, and `up` or `down`."""
        pattern = rf"Device {port_id} (up|no longer exists) at agent ovs-agent-(\S+)"
        found = re.findall(pattern, self.daemons.log("rpc"))
        return [(host, "up" if word == "up" else "down") for word, host in found]

    def _start_neutron(self) -> None:
        if any(self._venv.glob("lib/*/site-packages/neutron/wsgi/api.py")):
            self.start_rpc_server()
            self._start_uwsgi()
        else:
            # Under uWSGI, Neutron 24 may hold a push back until the next request. Its own server
            # does both jobs, and must: without RPC workers it pushes nothing.
            own = {"bind_host": "127.0.0.1", "bind_port": PORT, "api_workers": 1}
            api = write_ini(self.directory / "api.ini", {"DEFAULT": own})
            server = program("neutron-server", self._venv)
            self.daemons.start("rpc", server, *self._files, "--config-file", api)
        self.daemons.wait(self._api_answers, "Neutron's API")

    def _start_uwsgi(self) -> None:
        self.daemons.start(
            "api",
            program("uwsgi", self._venv),
            *("--http-socket", f"127.0.0.1:{PORT}", "--module", "neutron.wsgi.api:application"),
            *("--virtualenv", self._venv, "--master", "--processes", 1, "--enable-threads"),
            *("--lazy-apps", "--die-on-term", "--need-app", "--buffer-size", 65535),
            *("--add-header", "Connection: close", "--disable-logging"),
            env={
                "OS_NEUTRON_CONFIG_DIR": str(self.directory),
                "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
            },
        )

    def _api_answers(self) -> bool:
        try:
            self.api.find("networks")
        except ConnectionError:
            return False
        return True

    def start_rpc_server(self) -> None:
        self.daemons.start("rpc", program("neutron-rpc-server", self._venv), *self._files)

    def start_broker(self, *, wait: bool = True) -> None:
        home = self.directory / "broker"
        home.mkdir(exist_ok=True)
        (home / "plugins").write_text("[].\n")
        (home / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {ADDRESS}:5672\n"
            f"listeners.ssl.1 = {ADDRESS}:5671\nssl_options.certfile = {self.certificate}\n"
            f"ssl_options.keyfile = {self.certificate.with_suffix('.key')}\n"
            f"default_user = lab\ndefault_pass = {BROKER_PASSWORD}\n"
        )
        settings = {
            "NODENAME": "lab@localhost",
            "MNESIA_BASE": home,
            "LOG_BASE": home,
            "CONFIG_FILE": home / "rabbitmq.conf",
            "ENABLED_PLUGINS_FILE": home / "plugins",
            # Erlang's schedulers otherwise spin while they wait.
            "SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
        }
        env = {f"RABBITMQ_{name}": str(value) for name, value in settings.items()}
        server = "/usr/lib/rabbitmq/bin/rabbitmq-server"
        self.daemons.start("broker", server, env=env | {"HOME": str(home)})
        if wait:
            self.daemons.wait(lambda: self.listens(ADDRESS, 5672), "RabbitMQ")

    def sql(self, statements: str, database: str = "neutron") -> list[list[str]]:
        """Runs SQL behind Neutron's back: no agent hears of it."""
        client = ["mariadb", "--no-defaults", f"--socket={self._database}", "--batch", "-N"]
        output = self.namespace.run(*client, database, input=statements, timeout=PATIENCE).stdout
        return [line.split("\t") for line in output.splitlines()]

    def openstack(self, *arguments: str) -> str:
        """Runs the `openstack` client, and returns what it prints."""
        endpoint = ("--os-auth-type", "none", "--os-endpoint", f"http://127.0.0.1:{PORT}")
        return self._run(program("openstack"), *endpoint, *arguments).strip()

    def _run(self, *command: str | Path) -> str:
        return self.namespace.run(*command, timeout=PATIENCE).stdout

    def _start_database(self) -> None:
        common = ("--no-defaults", "--user=root", f"--datadir={self.directory / 'database'}")
        self._run("mariadb-install-db", *common, "--skip-test-db")
        self.daemons.start(
            "database",
            *("mariadbd", *common, f"--socket={self._database}", "--skip-networking"),
            *(f"--tmpdir={self.directory}", "--innodb-flush-log-at-trx-commit=0"),
            "--debug-no-sync",
        )
        self.daemons.wait(
            lambda: "ready for connections" in self.daemons.log("database"), "MariaDB"
        )
        self.sql("create database neutron character set utf8", database="mysql")

    def listens(self, address: str, port: int) -> bool:
        with self.namespace.socket(socket.AF_INET, socket.SOCK_STREAM) as probe:
            return probe.connect_ex((address, port)) == 0

    def _configure(self, mechanism_drivers: str) -> tuple[str, Path]:
        self._mechanism_drivers = mechanism_drivers
        levels = [f"{name}=DEBUG" for name in _TRACED] + [f"{name}=WARN" for name in _QUIET]
        database = f"mysql+pymysql://root@localhost/neutron?unix_socket={self._database}"
        own: Sections = {
            "DEFAULT": {
                "host": "controller",
                "core_plugin": "ml2",
                "service_plugins": "qos,router,trunk",
                "auth_strategy": "noauth",
                "api_paste_config": self._venv / "etc/neutron/api-paste.ini",
                "state_path": self.directory,
                "transport_url": TRANSPORT_URL,
                "notify_nova_on_port_status_changes": False,
                "notify_nova_on_port_data_changes": False,
                "rpc_workers": 1,
                "rpc_state_report_workers": 0,
                "agent_down_time": 600,
                "default_log_levels": ",".join(levels),
            },
            "database": {"connection": f"{database}&charset=utf8"},
            "oslo_concurrency": {"lock_path": self.directory},
            "quotas": {f"quota_{name}": -1 for name in _QUOTAS},
            "ml2": {
                "type_drivers": "local,flat,vlan,vxlan",
                # The second is the first's name until Neutron 29.
                "project_network_types": "vxlan",
                "tenant_network_types": "vxlan",
                "mechanism_drivers": mechanism_drivers,
                "extension_drivers": "port_security,qos",
            },
            "ml2_type_vlan": {"network_vlan_ranges": "vlans:100:199"},
            "ml2_type_vxlan": {"vni_ranges": "1000:1999"},
        }
        settings = with_plugins(merged(own, self.shared), self.plugins)
        return "--config-file", write_ini(self.directory / "neutron.conf", settings)
