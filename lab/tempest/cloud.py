"""A whole cloud of a controller and two compute hosts, with an image and a public network."""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from ..api import Resource
from ..cloud import Cloud
from ..processes import write_ini
from . import settings
from .compute import ComputeHost
from .controller import FullController
from .image import COMMAND_LINE, GuestImage
from .settings import FLAVORS, HOSTS

_PUBLIC = {"cidr": "203.0.113.0/24", "gateway_ip": "203.0.113.1"}
_ROUTER_MODES = ("dvr_snat", "dvr")


class FullCloud(Cloud):
    """The cloud that Tempest tests, for the length of a `with` block.

    `agents` names the layer 2 agent of each host. The first host also serves DHCP, central routers
    and SNAT. The controller is the world outside the public network. Every daemon's log is copied
    to `logs` at the end.
    """

    controller: FullController

    def __init__(self, agents: Sequence[str], logs: Path, *, distributed: bool = False) -> None:
        drivers = "early_tap,openvswitch,l2population"
        super().__init__(drivers, settings.neutron(distributed=distributed))
        self._first_agents = agents
        self._logs = logs

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.push(self)
            self.controller = FullController(self._cleanup, self._mechanism_drivers, self._shared)
            (peers := self.controller.directory / "hosts").mkdir()
            self.computes = [ComputeHost(self.add_host(name), peers) for name in HOSTS]
            self._cleanup.callback(self._keep_logs)
            self.controller.start()
            self.api = self.controller.api
            self._start_hosts()
            cleanup.pop_all()
        return self

    def use_agents(self, agents: Sequence[str]) -> None:
        with ThreadPoolExecutor() as threads:
            list(threads.map(ComputeHost.use_agent, self.computes, agents))

    def _start_hosts(self) -> None:
        for compute in self.computes:
            compute.start_nova()
        self.use_agents(self._first_agents)
        for host, mode in zip(self.hosts.values(), _ROUTER_MODES, strict=True):
            self.wait_for_agents(host)
            host.settings["DEFAULT"] |= {"agent_mode": mode}
            host.router_extensions = "port_forwarding"
            host.start("neutron-l3-agent")
        first, second = self.hosts.values()
        first.start("neutron-dhcp-agent")
        self._add_resources()
        self.wait_for_agents(first, 3)
        self.wait_for_agents(second, 2)
        for host in self.hosts.values():
            host.daemons.wait(self._hypervisors_reported, "Nova's compute hosts", pause=1)
        self.controller.manage("nova", "cell_v2 discover_hosts")

    def _hypervisors_reported(self) -> bool:
        query = "select distinct resource_provider_id from inventories"
        return len(self.controller.sql(query, "placement")) == len(HOSTS)

    def _add_resources(self) -> None:
        image = GuestImage()
        kernel = self._upload(image.kernel(), "aki", "aki")
        plain = self._upload(image.ramdisk(), "ari", "ari")
        advanced = self._upload(image.ramdisk(advanced=True), "ari", "ari")
        # Tempest wants a second plain image to rebuild a server from.
        self.images = [self._add_image(kernel, ramdisk) for ramdisk in (plain, plain, advanced)]
        for id_, ram in FLAVORS.items():
            flavor = {"id": id_, "name": f"{ram}MiB", "ram": ram, "vcpus": 1, "disk": 1}
            self.controller.nova.create("flavors", flavor)
        self.public = self._add_public_network()
        directory = self.controller.directory
        extensions = [extension["alias"] for extension in self.api.find("extensions")]
        sections = settings.tempest(directory, self.images, self.public["id"], extensions)
        write_ini(directory / "tempest.conf", sections)

    def _add_image(self, kernel: str, ramdisk: str) -> str:
        """Its data is an empty root disk, which Nova insists on."""
        boot = {"kernel_id": kernel, "ramdisk_id": ramdisk, "os_command_line": COMMAND_LINE}
        return self._upload(bytes(1 << 20), "raw", "bare", **boot)

    def _upload(self, data: bytes, disk: str, container: str, **properties: str) -> str:
        fields = {"name": disk, "disk_format": disk, "container_format": container}
        glance = self.controller.glance
        image = glance.request("POST", "images", {"visibility": "public", **fields, **properties})
        glance.exchange("PUT", f"images/{image['id']}/file", data, "application/octet-stream")
        return str(image["id"])

    def _add_public_network(self) -> Resource:
        provider = {"provider:network_type": "flat", "provider:physical_network": "flat"}
        public = self.api.create("networks", {"name": "public", "router:external": True} | provider)
        subnet = {"network_id": public["id"], "ip_version": 4}
        self.api.create("subnets", subnet | _PUBLIC)
        outside = self.controller.namespace
        outside.ip([f"address add {_PUBLIC['gateway_ip']}/24 dev flat"])
        # The userspace datapath forwards frames as they are, so checksums must be filled in.
        outside.run("ethtool", "--offload", "flat", "tx", "off")
        return public

    def _keep_logs(self) -> None:
        folders = {name: host.box.directory for name, host in self.hosts.items()}
        for name, folder in (folders | {"controller": self.controller.directory}).items():
            (self._logs / name).mkdir(parents=True, exist_ok=True)
            for log in folder.glob("*.log"):
                shutil.copy(log, self._logs / name)
