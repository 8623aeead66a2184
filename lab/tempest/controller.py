"""The controller of a whole cloud: Keystone, Glance, Placement and Nova beside Neutron."""

import base64
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from ..api import Api
from ..controller import ADDRESS, Controller
from ..processes import PATIENCE, Sections, program, write_ini
from ..processes import VENV as NEUTRON_VENV
from . import settings
from .settings import ENDPOINTS, PASSWORD, REGION, VENV

SITE = {"PYTHONPATH": str(Path(__file__).with_name("site"))}
_DATABASES = ("keystone", "glance", "placement", "nova", "nova_api", "nova_cell0")
# Nova's own tools find a database's schema by these steps, in this order.
_NOVA_SCHEMAS = ("api_db sync", "cell_v2 map_cell0", "cell_v2 create_cell --name cell1", "db sync")


class FullController(Controller):
    """A controller with all the services that a guest needs. Its clients act as the admin."""

    def start(self) -> None:
        self._service_files = {
            name: self._write_settings(name, sections)
            for name, sections in settings.servers(self.directory).items()
        }
        with ThreadPoolExecutor() as self._threads:
            super().start()

    def manage(self, service: str, command: str) -> None:
        """Runs a command of `nova-manage`, or of another service's tool of that kind."""
        tool = program(f"{service}-manage", VENV)
        files = ("--config-file", self._service_files[service])
        site = f"PYTHONPATH={SITE['PYTHONPATH']}"
        self.namespace.run("env", site, tool, *files, *command.split(), timeout=2 * PATIENCE)

    def start_rpc_server(self) -> None:
        self.daemons.start("rpc", program("neutron-rpc-server"), *self._files, env=SITE)

    def _start_database(self) -> None:
        """Also starts each service that needs nothing more, while Neutron's schema is made."""
        super()._start_database()
        for name in _DATABASES:
            self.sql(f"create database {name} character set utf8")
        steps = (self._start_keystone, self._start_glance, self._start_placement, self._start_nova)
        self._starting = [self._threads.submit(step) for step in steps]

    def _start_neutron(self) -> None:
        self.start_rpc_server()
        env = {
            "OS_NEUTRON_CONFIG_DIR": str(self.directory),
            "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
        }
        self._serve("api", "network", "neutron.wsgi.api", env, NEUTRON_VENV)
        for step in self._starting:
            step.result()
        for name in ("nova-conductor", "nova-scheduler"):
            files = ("--config-file", self._service_files["nova"])
            self.daemons.start(name, program(name, VENV), *files, env=SITE)
        self._serve_service("nova", "compute", "nova.wsgi.osapi_compute")

    def _start_keystone(self) -> None:
        (keys := self.directory / "keystone/keys").mkdir(0o700)
        for name in "01":
            (keys / name).write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
        self.daemons.start("memcached", "memcached", "-u", "root", "-l", "127.0.0.1", "-t", 1)
        self.manage("keystone", "db_sync")
        url = ENDPOINTS["identity"]
        self.manage(
            "keystone",
            f"bootstrap --bootstrap-password {PASSWORD} --bootstrap-region-id {REGION} "
            f"--bootstrap-public-url {url} --bootstrap-internal-url {url}",
        )
        self._serve_service("keystone", "identity", "keystone.wsgi.api")
        self._log_in()
        self._fill_catalog()

    def _start_glance(self) -> None:
        self.manage("glance", "db_sync")
        self._serve_service("glance", "image", "glance.wsgi.api")

    def _start_placement(self) -> None:
        self.manage("placement", "db sync")
        self._serve_service("placement", "placement", "placement.wsgi.api")

    def _start_nova(self) -> None:
        shutil.copy(VENV / "etc/nova/api-paste.ini", self.directory / "nova")
        for command in _NOVA_SCHEMAS:
            self.manage("nova", command)

    def _write_settings(self, service: str, sections: Sections) -> Path:
        (folder := self.directory / service).mkdir()
        name = "glance-api" if service == "glance" else service
        return write_ini(folder / f"{name}.conf", sections)

    def _serve_service(self, service: str, kind: str, module: str) -> None:
        env = {f"OS_{service.upper()}_CONFIG_DIR": str(self.directory / service)}
        self._serve(service, kind, module, env, VENV)

    def _serve(self, name: str, kind: str, module: str, env: dict[str, str], venv: Path) -> None:
        """Starts an API. Once this returns, a request waits until the API has loaded."""
        url = urlsplit(ENDPOINTS[kind])
        self.daemons.start(
            name,
            *(program("uwsgi", venv), "--virtualenv", venv, "--module", f"{module}:application"),
            *("--http-socket", url.netloc, "--http-chunked-input", "--buffer-size", 65535),
            *("--master", "--threads", 4, "--lazy-apps", "--need-app", "--die-on-term"),
            *("--add-header", "Connection: close", "--socket-timeout", 120),
            env=SITE | env,
        )
        self.daemons.wait(lambda: self.listens(ADDRESS, url.port or 0), name, pause=0.5)

    def _log_in(self) -> None:
        admin = {"name": "admin", "domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": admin | {"password": PASSWORD}}}
        login = json.dumps({"auth": {"identity": identity, "scope": {"project": admin}}})
        anonymous = Api(self.namespace.socket, ENDPOINTS["identity"], {})
        reply, _ = anonymous.exchange("POST", "auth/tokens", login.encode())
        headers = {
            "X-Auth-Token": reply["X-Subject-Token"],
            # This version is the first in which a new server can name its host.
            "OpenStack-API-Version": "compute 2.74",
        }
        self.keystone = Api(self.namespace.socket, ENDPOINTS["identity"], headers)
        self.glance = Api(self.namespace.socket, ENDPOINTS["image"] + "/v2", headers)
        self.nova = Api(self.namespace.socket, ENDPOINTS["compute"], headers)
        self.api = Api(self.namespace.socket, ENDPOINTS["network"] + "/v2.0", headers)

    def _fill_catalog(self) -> None:
        account = {"name": "service", "domain_id": "default"}
        project = self.keystone.create("projects", dict(account))
        user = self.keystone.create("users", {"password": PASSWORD, **account})
        grants = f"projects/{project['id']}/users/{user['id']}/roles"
        for role in self.keystone.find("roles"):
            if role["name"] in ("admin", "service"):
                self.keystone.request("PUT", f"{grants}/{role['id']}")
        for kind in ENDPOINTS.keys() - {"identity"}:
            service = self.keystone.create("services", {"type": kind, "name": kind})
            place = {"service_id": service["id"], "url": ENDPOINTS[kind], "region_id": REGION}
            for interface in ("public", "internal"):
                self.keystone.create("endpoints", {"interface": interface, **place})
