"""Trunks between a stock host and ours, and across an adoption and a release."""

from lab import PORTWRIGHT, STOCK, endpoint, udp
from portwright.testing import frames, wait_until


def plug_trunk(host, parent):
    """Does what os-vif does for a parent: a bridge of its own, with the guest's device on it."""
    bridge = parent["binding:vif_details"]["bridge_name"]
    host.box.vsctl("add-br", bridge, "--", "set", "Bridge", bridge, "datapath_type=netdev")
    wire = host.box.add_wire(None, bridge=bridge, plug=False)
    mac = parent["mac_address"]
    ids = f"external_ids:iface-id={parent['id']}", f'external_ids:attached-mac="{mac}"'
    host.box.vsctl("add-port", bridge, wire.name, "--", "set", "Interface", wire.name, *ids)
    return wire


class Trunk:
    def __init__(self, cloud, host, networks, group):
        self.cloud = cloud
        parent, self.subport = (cloud.port(network, None, [group]) for network in networks)
        self.id = cloud.api.create("trunks", {"port_id": parent["id"]})["id"]
        self.change("add", self.subport, 100)
        bound = {"binding:host_id": host.name, "device_owner": "compute:nova"}
        self.parent = cloud.api.update("ports", parent["id"], bound)
        self.wire = plug_trunk(host, self.parent)

    def change(self, verb, port, tag):
        subport = {"port_id": port["id"], "segmentation_type": "vlan", "segmentation_id": tag}
        self.cloud.api.request("PUT", f"trunks/{self.id}/{verb}_subports", {"sub_ports": [subport]})

    def wait_until_active(self):
        def is_active():
            return self.cloud.api.find("trunks", f"id={self.id}")[0]["status"] == "ACTIVE"

        self.cloud.api.wait_for_status([self.parent["id"], self.subport["id"]])
        wait_until(is_active, "the trunk", timeout=300)

    def reaches(self, other, number=5000):
        self.wire.send(
            frames.vlan(frames.udp(endpoint(self.subport), endpoint(other.subport), number), 100)
        )
        arrived = iter(lambda: other.wire.receive(0.5), None)
        return any(
            frame[14:16] == b"\x00\x64" and frame[40:42] == number.to_bytes(2) for frame in arrived
        )


def assert_filtered(one, other):
    for sender, receiver in ((one, other), (other, one)):
        wait_until(lambda s=sender, r=receiver: s.reaches(r), "a subport's traffic", timeout=300)
        assert not sender.reaches(receiver, 5001)


def test_subports_meet_across_hosts_and_survive_adoption_and_release(cloud, ours):
    networks, group = [cloud.network(), cloud.network()], cloud.group(udp(5000))
    other = cloud.add_host()
    try:
        other.start(STOCK)
        cloud.wait_for_agents(other)
        here, there = (Trunk(cloud, host, networks, group) for host in (ours, other))
        here.wait_until_active(), there.wait_until_active()
        assert_filtered(here, there)

        # Each change of subports sets the trunk DOWN, and only the agent sets it ACTIVE again.
        extra = cloud.port(networks[1], None, [group])
        here.change("add", extra, 101)
        cloud.api.wait_for_status([extra["id"]])
        here.wait_until_active()
        here.change("remove", extra, 101)
        cloud.api.wait_for_status([extra["id"]], "DOWN")
        here.wait_until_active()

        other.daemons.stop(STOCK)
        other.start_portwright()
        other.agent.wait_for(there.subport["id"], "complete")
        assert_filtered(here, there)

        other.daemons.stop(PORTWRIGHT)
        assert other.portwright("release").returncode == 0
        other.start(STOCK)
        assert_filtered(here, there)
    finally:
        cloud.remove_host(other)
