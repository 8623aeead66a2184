"""A server under Nova for the lab's own scenarios, with a network and a floating IP of its own."""

import subprocess
import uuid
from collections.abc import Callable
from contextlib import ExitStack

from portwright.testing import SandboxError

from ..api import Resource
from ..processes import PATIENCE, T
from .cloud import FullCloud
from .image import USER
from .settings import FLAVORS

_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "StrictHostKeyChecking=no")


class Server:
    """A server in one security group. `cleanup` deletes it and all that it needed."""

    def __init__(self, cleanup: ExitStack, cloud: FullCloud, group: Resource) -> None:
        self._cleanup = cleanup
        self._cloud = cloud
        self._nova = cloud.controller.nova
        self._key = cloud.controller.directory / f"key-{uuid.uuid4()}"
        cloud.controller.namespace.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", self._key)
        public_key = self._key.with_suffix(".pub").read_text()
        keypair = {"name": self._key.name, "public_key": public_key}
        self._nova.request("POST", "os-keypairs", {"keypair": keypair})
        cleanup.callback(self._nova.delete, "os-keypairs", self._key.name)

        network = self._owned("networks", cloud.network(dhcp=True))
        gateway = {"external_gateway_info": {"network_id": cloud.public["id"]}}
        router = self._owned("routers", cloud.api.create("routers", gateway))
        path, subnet = f"routers/{router['id']}", {"subnet_id": network["subnets"][0]}
        cloud.api.request("PUT", f"{path}/add_router_interface", subnet)
        cleanup.callback(cloud.api.request, "PUT", f"{path}/remove_router_interface", subnet)
        self.port = self._owned("ports", cloud.port(network, None, [group]))
        wanted = {"floating_network_id": cloud.public["id"], "port_id": self.port["id"]}
        floating = self._owned("floatingips", cloud.api.create("floatingips", wanted))
        self.address = str(floating["floating_ip_address"])
        self._wait(lambda: self._dhcp_is_up(network), "the network's DHCP server")

    def boot(self, host: str) -> None:
        """Returns once Nova calls the server ACTIVE."""
        fields = {
            "name": "server",
            "imageRef": self._cloud.images[0],
            "flavorRef": next(iter(FLAVORS)),
            "key_name": self._key.name,
            "networks": [{"port": self.port["id"]}],
            "host": host,
        }
        self._id = self._nova.create("servers", fields)["id"]
        self._cleanup.callback(self._delete)
        self._wait_until_on(host)

    def live_migrate(self, host: str) -> None:
        action = {"os-migrateLive": {"host": host, "block_migration": "auto"}}
        self._nova.request("POST", f"servers/{self._id}/action", action)
        self._wait_until_on(host)

    def ssh(self, command: str, *, check: bool = True) -> subprocess.CompletedProcess[str]:
        options = [f"-o{option}" for option in (*_SSH_OPTIONS, "UserKnownHostsFile=/dev/null")]
        words = ("ssh", "-F", "none", *options, f"-i{self._key}", f"{USER}@{self.address}", command)
        return self._cloud.controller.namespace.run(*words, check=check, timeout=PATIENCE)

    def wait_for_ssh(self) -> None:
        self._wait(lambda: self.ssh("true", check=False).returncode == 0, "SSH to answer")

    def _wait_until_on(self, host: str) -> None:
        def settled() -> Resource | None:
            server = self._nova.request("GET", f"servers/{self._id}")["server"]
            busy = server["status"] == "BUILD" or server["OS-EXT-STS:task_state"]
            return None if busy else dict(server)

        server = self._wait(settled, f"the server to be on {host}")
        state = (server["status"], server["OS-EXT-SRV-ATTR:host"])
        if state != ("ACTIVE", host):
            raise SandboxError(f"the server is {state}, not on {host}: {server.get('fault', '')}")

    def _delete(self) -> None:
        self._nova.delete("servers", self._id)
        self._wait(lambda: not self._nova.find("servers", f"uuid={self._id}"), "the server to go")

    def _dhcp_is_up(self, network: Resource) -> bool:
        query = f"network_id={network['id']}&device_owner=network:dhcp&status=ACTIVE"
        return bool(self._cloud.api.find("ports", query))

    def _owned(self, collection: str, resource: Resource) -> Resource:
        self._cleanup.callback(self._cloud.api.delete, collection, resource["id"])
        return resource

    def _wait(self, condition: Callable[[], T | None], what: str) -> T:
        return self._cloud.controller.daemons.wait(condition, what, pause=1)
