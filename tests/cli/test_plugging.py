import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

PORT = {"id": "web-1", "network_id": "net", "mac_address": "fa:16:3e:00:00:01"}
VHOST_USER = {"binding:vif_type": "vhostuser", "binding:vif_details": {"vhostuser_socket": "/s"}}


def state(*ports):
    return {
        "networks": [{"id": "net"}],
        "security_groups": [{"id": "web"}],
        "ports": [PORT | port for port in ports],
    }


def second(**fields):
    return {"id": "web-2", "mac_address": "fa:16:3e:00:00:02", **fields}


@pytest.fixture
def render(tmp_path):
    """Runs with no agent and no switch, and checks that nothing is written."""
    names = ("OVS_RUNDIR", "PORTWRIGHT_SOCKET", "PORTWRIGHT_STATE_DIR")
    env = os.environ | {name: str(tmp_path / name) for name in names}

    def run(state, *flags):
        (tmp_path / "vm.json").write_text(json.dumps(state, indent=1))
        command = [sys.executable, "-m", "portwright", "render", "vm.json", *flags]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert [path.name for path in tmp_path.iterdir()] == ["vm.json"]
        return result

    return run


def test_render_prints_the_one_bound_port(render):
    result = render(state({"binding:vif_type": "ovs"}, second()), "--format", "libvirt")
    interface = ElementTree.fromstring(result.stdout)
    assert interface.get("type") == "ethernet"
    assert interface.find("target").attrib == {"dev": "tapweb-1"}
    assert interface.find("model").get("type") == "virtio"


def test_render_binds_a_port_that_has_no_binding(render):
    result = render(state({}, second()), "--format", "qemu", "--port", "web-2", "--json")
    answer = json.loads(result.stdout)
    assert (answer["vif_edge"], answer["transport"]) == ("ovs-port", "tap")
    assert ",ifname=tapweb-2," in answer["arguments"][1]


@pytest.mark.parametrize(
    ("given", "flags", "message"),
    [
        (state({"binding:vif_type": "warp"}), (), "unknown vif_type 'warp'"),
        (
            state({"binding:vif_type": "vhostuser"}),
            (),
            "port 'web-1', binding:vif_details.vhostuser_socket: is required",
        ),
        (
            state({"binding:vif_details": {"ovs_hybrid_plug": "false"}}),
            (),
            "vm.json:18: port 'web-1', binding:vif_details.ovs_hybrid_plug: expected bool",
        ),
        (state(VHOST_USER), ("--model", "e1000"), "e1000 does not fit transport vhost-user"),
        (state({"binding:vif_type": "bridge", "security_groups": ["web"]}), (), "cannot filter"),
        (state({}), ("--format", "xen"), "unknown VNIC edge 'xen'"),
        (state({}, second()), (), "--port"),
        (state({}), ("--port", "\x1b[2J"), r"no port '\x1b[2J'"),
        (state({"network_id": "other"}), (), "network_id: no network 'other'"),
        (state(), (), "there is no port"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_render_refuses_bad_input(render, given, flags, message):
    result = render(given, *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_binding_shows_the_stored_binding_or_the_reasons(agent):
    agent.apply(state({}, second(**{"binding:vnic_type": "direct"})))
    bound = agent.cli("binding", "web-1")
    assert "binding:vif_type: ovs" in bound.stdout
    assert "port_filter: true" in bound.stdout
    unbound = agent.cli("binding", "web-2")
    assert (bound.returncode, unbound.returncode) == (0, 1)
    assert "binding:profile has no pci_slot" in unbound.stdout
    assert agent.cli("binding", "nobody").returncode == 2


def test_status_names_no_driver_for_a_port_that_came_bound(agent):
    agent.apply(state({"binding:vif_type": "ovs"}))
    assert "ovs, as the port gives it" in agent.cli("status", "web-1").stdout


def test_a_port_of_another_host_is_not_plugged(agent):
    agent.apply(state({"binding:host_id": "elsewhere", "binding:vif_type": "ovs"}))
    assert "host elsewhere; remove its binding:host_id" in agent.cli("plug", "web-1").stderr


def test_new_settings_bind_only_what_was_unbound(sandbox):
    flat = {"id": "net", "provider:network_type": "flat", "provider:physical_network": "lab"}
    agent = sandbox.start_agent()
    agent.apply(state({}, second(**{"binding:vnic_type": "macvtap"})) | {"networks": [flat]})
    agent.kill()
    config = '[binding]\nlinux_bridges = {lab = "lan"}\nmacvtap_interfaces = {lab = "eth1"}'
    agent = sandbox.start_agent(config=config)
    shown = [json.loads(agent.cli("binding", id_, "--json").stdout) for id_ in ("web-1", "web-2")]
    assert [each["vif_type"] for each in shown] == ["ovs", "macvtap"]


def test_a_port_is_plugged_and_then_unplugged_without_the_agent(sandbox, agent):
    agent.apply(state({}))
    plugged = agent.cli("plug", "web-1", "--user", "0")
    assert ElementTree.fromstring(plugged.stdout).find("target").get("managed") == "no"
    assert "create tap tapweb-1" in plugged.stderr
    agent.wait_for("web-1", "complete")
    assert json.loads(agent.cli("plug", "web-1", "--user", "0", "--json").stdout)["changes"] == []

    agent.delete("ports", "web-1")
    agent.kill()
    assert "remove tap tapweb-1" in agent.cli("unplug", "web-1").stdout
    assert "tapweb-1" not in sandbox.run("ip", "link").stdout + sandbox.vsctl("show")
    again = agent.cli("unplug", "web-1")
    assert (again.returncode, again.stdout) == (0, "port 'web-1' is not plugged\n")


def test_plug_tells_bad_input_from_failure_and_leaves_nothing(sandbox, agent):
    agent.apply(state({}, second(**{"binding:vif_type": "warp"})))
    before = sandbox.run("ip", "-brief", "link").stdout
    for arguments, status, message in (
        (("web-1", "--transport", "vhost-net", "--model", "e1000"), 2, "e1000 does not fit"),
        (("web-1", "--user", "no such user"), 2, "there is no user"),
        (("web-2",), 2, "unknown vif_type 'warp'"),
        (("nobody",), 2, "there is no port 'nobody'"),
        (("web-1", "--netns", "absent"), 1, "/run/netns/absent: cannot open the namespace"),
        (("web-1", "--ovs-rundir", sandbox.directory), 1, "cannot reach"),
    ):
        result = agent.cli("plug", *arguments)
        assert (result.returncode, result.stdout) == (status, "")
        assert message in result.stderr
    assert sandbox.run("ip", "-brief", "link").stdout == before


def test_parts_lists_what_fits_and_what_this_host_lacks(sandbox, tmp_path):
    command = (sys.executable, "-m", "portwright", "parts", "--sysfs", tmp_path)
    answer = json.loads(sandbox.run(*command, "--json").stdout)
    lacks = {part["name"]: part["lacks"] for part in answer["parts"]}
    assert (lacks["ovs-port"], lacks["vfio"]) == (None, "no IOMMU")
    runs = {
        (c["vif_edge"], c["transport"], c["vnic_edge"]): c["runs"] for c in answer["combinations"]
    }
    assert runs["ovs-port", "veth", "netns"]
    assert not runs["nic-veb", "vfio", "qemu"]
    assert ("macvtap", "veth", "netns") not in runs
    assert "no IOMMU" in sandbox.run(*command).stdout
