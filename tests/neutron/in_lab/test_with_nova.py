"""A port goes the whole way: bound by Neutron, plugged by Nova, booted by libvirt, and leased."""

import json
from pathlib import Path

import pytest

from lab import tcp
from portwright.testing import wait_until
from portwright.testing.initramfs import Kernel
from portwright.testing.vm import VirtualMachine

ROOT = Path(__file__).parents[3]
VENDORS_EDGE = """
from portwright.plug import OvsInterface, TapDevice, VifEdge

class Edge(VifEdge):
    takes = (TapDevice,)
    filters = True

    def attach(self, vif, end):
        yield OvsInterface.of(vif, end.name)
"""


@pytest.fixture
def whole_way(cloud, stock, ours):
    def run(**fields):
        network, group = cloud.network(dhcp=True), cloud.group(tcp(22))
        peer = cloud.boot(stock, cloud.port(network, stock, [group]))
        for number in (22, 23):
            peer.guest.listen(number)
        # The peer's own group would let both in: what stops the second is the guest's, on our host.
        cloud.rule(group, tcp(23))
        own = cloud.group(tcp(22, "egress"))
        for rule in own["security_group_rules"]:
            cloud.api.delete("security-group-rules", rule["id"])
        port = cloud.port(network, ours, [own], **fields)
        cloud.api.wait_for_status([peer.id])

        case = {"port": port, "network": network, "ovsdb": f"unix:{ours.box.rundir}/db.sock"}
        nova = (ROOT / ".venv-nova/bin/python", "-I", Path(__file__).with_name("nova_plug.py"))
        interface = ours.box.run(*nova, input=json.dumps(case), timeout=300).stdout
        targets = {(peer.ip, 22): 60, (peer.ip, 23): 2}
        kernel = Kernel(ROOT / ".cache/kernel")
        machine = VirtualMachine(ours.box.run, ours.box.directory, kernel, targets, timeout=400)
        report = machine.boot_with_libvirt(interface)
        assert report.lease == port["fixed_ips"][0]["ip_address"]
        assert report.reached == {(peer.ip, 22)}
        assert ("ours", "up") in cloud.controller.reports(port["id"])
        return port

    return run


def test_nova_plugs_an_ordinary_port_and_its_guest_is_leased(whole_way):
    assert whole_way()["binding:vif_type"] == "ovs"


def test_the_agent_attaches_novas_tap_by_a_vendors_edge(
    cloud, ours, whole_way, configure, tmp_path
):
    (tmp_path / "vendor.py").write_text(VENDORS_EDGE)
    (package := tmp_path / "vendor-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: vendor\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[portwright.vif_edges]\nvendor = vendor:Edge\n")
    ours.env["PYTHONPATH"] = str(tmp_path)
    cloud.controller.change_drivers("portwright,openvswitch,l2population")
    configure()
    policy = cloud.api.create("qos/policies", {"name": "taps"})
    cloud.api.create(f"qos/policies/{policy['id']}/dscp_marking_rules", {"dscp_mark": 26})

    port = whole_way(**{"binding:profile": {"vif_edge": "vendor"}, "qos_policy_id": policy["id"]})
    assert (port["binding:vif_type"], port["binding:vif_details"]["vif_edge"]) == ("tap", "vendor")
    cloud.api.wait_for_status([port["id"]])
    cloud.api.delete("ports", port["id"])
    tap = f"tap{port['id'][:11]}"
    wait_until(lambda: tap not in ours.box.vsctl("list-ports", "br-int"), "the edge to let go")

    network = {"id": port["network_id"]}
    assert cloud.port(network, ours, [])["binding:vif_type"] == "ovs"
    missing = cloud.port(network, ours, [], **{"binding:profile": {"vif_edge": "absent"}})
    assert "VIF edge absent" in ours.agent.wait_for(missing["id"], "error")["error"]
