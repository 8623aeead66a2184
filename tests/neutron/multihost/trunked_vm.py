"""A machine with a trunk, and Nova's steps in migrating it.

Not every kernel has VLAN devices, so a switch of the machine's own tags its frames. Behind that
switch, each port is a guest with an IP stack. The machine has a cable to each host, and runs on the
host whose cable is on its switch.
"""

import time

from lab import Vm, endpoint
from lab.trunks import Trunk
from portwright.testing import wait_until

from .routers import PATIENCE, configure


class TrunkedVm:
    """`vms` has the ports' guests by VLAN, the parent's under 0. `inside` is a sandbox for them."""

    def __init__(self, cloud, inside, host, networks, group):
        self._cloud, self._inside = cloud, inside
        ports = {tag: cloud.port(network, None, [group]) for tag, network in networks.items()}
        self.trunk = Trunk(cloud, ports[0], {tag: port for tag, port in ports.items() if tag})
        self.id = ports[0]["id"]
        self.tap, self._bridge = f"tap{self.id[:11]}", f"vm{self.id[:8]}"
        inside.add_bridge(self._bridge)
        inside.ofctl("add-flow", self._bridge, "actions=normal")
        for each in cloud.hosts.values():
            peer = f"peer name {self.tap} netns {each.box.switch_pid}"
            inside.namespace.ip([f"link add name {self._cable(each)} up type veth {peer}"])
            each.box.namespace.ip([f"link set {self.tap} up"])
        self.trunk.bind(host)
        self.trunk.plug(host, self.tap)
        self.vms = {tag: self._boot(tag, port) for tag, port in ports.items()}
        self.host = host
        inside.vsctl("add-port", self._bridge, self._cable(host))

    def _cable(self, host):
        return f"{host.name}-{self.id[:8]}"

    def _boot(self, tag, port):
        guest = self._inside.add_guest(None, port["mac_address"], [endpoint(port).ip], plug=False)
        self._inside.vsctl("add-port", self._bridge, guest.name, f"tag={tag}")
        return configure(self._cloud, Vm(port, guest))

    def wait_until_settled(self):
        self.wait_for_ports()
        self.trunk.wait_until_active()

    def wait_for_ports(self):
        """Until Neutron has them all ACTIVE, on the machine's host."""
        query = "&".join(f"id={vm.id}" for vm in self.vms.values())

        def is_settled():
            ports = self._cloud.api.find("ports", query)
            found = {(port["binding:host_id"], port["status"]) for port in ports}
            return found == {(self.host.name, "ACTIVE")}

        self.host.daemons.wait(is_settled, f"the ports to be ACTIVE on {self.host.name}", pause=0.5)

    def prepare(self, target):
        """Nova's steps before it copies the memory. The last is to wait for the target's report."""
        api, reports = self._cloud.api, self._cloud.controller.reports
        before = len(reports(self.id))
        api.create(f"ports/{self.id}/bindings", {"host": target.name})
        self.trunk.plug(target, self.tap)
        api.update("ports", self.id, {"binding:profile": {"migrating_to": target.name}})
        wait_until(lambda: (target.name, "up") in reports(self.id)[before:], "the report", PATIENCE)

    def resume_on(self, target):
        cables = self._cable(self.host), self._cable(target)
        self._inside.vsctl("del-port", cables[0], "--", "add-port", self._bridge, cables[1])

    def finish(self, target):
        api, source, self.host = self._cloud.api, self.host, target
        api.request("PUT", f"ports/{self.id}/bindings/{target.name}/activate")
        self.trunk.unplug(source, self.tap)
        api.update("ports", self.id, {"binding:host_id": target.name, "binding:profile": {}})
        self._delete_binding(source)

    def call_off(self, target):
        self._cloud.api.update("ports", self.id, {"binding:profile": {}})
        self._delete_binding(target)
        self.trunk.unplug(target, self.tap)

    def _delete_binding(self, host):
        self._cloud.api.delete(f"ports/{self.id}/bindings", host.name)
        # Neutron does not announce that, and until the port's next change a stock agent takes it
        # to be migrating still.
        self._cloud.api.update("ports", self.id, {"description": str(time.time())})
