"""Real QEMU guests, plugged by `portwright plug` and filtered by the real agent."""

import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from portwright.testing import Kernel, Sandbox, VirtualMachine

from .ports import ID, MAC, TAP, links

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
ADDRESS, SERVER, SERVER_MAC = "192.0.2.11", "192.0.2.2", "fa:16:3e:00:00:02"
ALLOWED, DENIED = (SERVER, 80), (SERVER, 81)
DRIVERS = {"virtio": "virtio_net", "e1000": "e1000"}


@pytest.fixture(scope="module")
def kernel():
    return Kernel(ROOT / ".cache/kernel")


def state(network=None, **port):
    web = {"direction": "egress", "protocol": "tcp", "port_range_min": 80, "port_range_max": 80}
    common = {"network_id": "net"}
    return {
        "networks": [{"id": "net", "mtu": 1450, **(network or {})}],
        "security_groups": [{"id": "web", "security_group_rules": [web]}],
        "ports": [
            {"id": ID, "mac_address": MAC, "fixed_ips": [{"ip_address": ADDRESS}]} | common | port,
            {"id": "server", "mac_address": SERVER_MAC, "device_owner": "network:dhcp"} | common,
        ],
    }


def start_server(sandbox, plug=True):
    """It listens on the denied port too, so only the firewall can refuse that."""
    server = sandbox.add_guest("server", SERVER_MAC, [f"{SERVER}/24"], plug=plug)
    server.serve_dhcp({MAC: ADDRESS})
    for _, port in (ALLOWED, DENIED):
        server.listen(port)
    return server


def boot(sandbox, agent, kernel, vnic_edge, *flags, denied_wait=4, adapt=str):
    """Plugs, boots and unplugs, and returns the guest's report."""
    before = set(links(sandbox))
    plugged = agent.cli("plug", ID, "--format", vnic_edge, *flags)
    assert plugged.returncode == 0, plugged.stderr
    vm = VirtualMachine(sandbox.run, sandbox.directory, kernel, {ALLOWED: 60, DENIED: denied_wait})
    report = getattr(vm, f"boot_with_{vnic_edge}")(adapt(plugged.stdout.strip()))
    unplugged = agent.cli("unplug", ID)
    assert unplugged.returncode == 0, unplugged.stderr
    assert set(links(sandbox)) == before
    assert ID not in sandbox.vsctl("--columns=external_ids", "list", "Interface")
    return report


@pytest.mark.parametrize("model", DRIVERS)
@pytest.mark.parametrize("vnic_edge", ["qemu", "libvirt"])
def test_a_guest_on_a_tap_is_filtered(sandbox, agent, kernel, vnic_edge, model):
    agent.apply(state(security_groups=["web"]))
    start_server(sandbox)
    report = boot(sandbox, agent, kernel, vnic_edge, "--model", model)
    assert (report.driver, report.lease, report.reached) == (DRIVERS[model], ADDRESS, {ALLOWED})


@pytest.mark.parametrize(
    ("vnic_edge", "details", "flags"),
    [
        pytest.param("libvirt", {"ovs_create_tap": False}, (), id="tap-made-by-libvirt"),
        pytest.param("libvirt", {"ovs_hybrid_plug": True}, (), id="hybrid"),
        pytest.param("qemu", {}, ("--queues", 2, "--transport", "tap"), id="multiqueue"),
    ],
)
def test_a_guest_on_another_kind_of_ovs_port_is_filtered(
    sandbox, agent, kernel, vnic_edge, details, flags
):
    agent.apply(state(security_groups=["web"], **{"binding:vif_details": details}))
    start_server(sandbox)
    report = boot(sandbox, agent, kernel, vnic_edge, *flags)
    assert (report.mtu, report.lease, report.reached) == (1450, ADDRESS, {ALLOWED})


@pytest.fixture
def dpdk_sandbox(tmp_path, monkeypatch):
    root = ROOT / ".cache/ovs-dpdk"
    (libraries,) = root.glob("usr/lib/*-linux-gnu")
    (program,) = root.glob("usr/lib/*/ovs-vswitchd-dpdk")
    (mempool,) = libraries.glob("dpdk/pmds-*/librte_mempool_ring.so.*.*")
    wrapper = tmp_path / "ovs-vswitchd"
    wrapper.write_text(
        f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" LD_PRELOAD="{mempool}" exec "{program}" "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    settings = {
        "dpdk-init": "true",
        "dpdk-extra": '"--no-huge --legacy-mem -m 1024 --no-pci --no-shconf --no-telemetry"',
        "pmd-maxsleep": "1000",
    }
    with Sandbox() as box:
        box.vsctl(
            "set", "Open_vSwitch", ".", *(f"other_config:{k}={v}" for k, v in settings.items())
        )
        yield box


@pytest.mark.parametrize("mode", ["server", "client"])
def test_a_guest_on_vhost_user_is_filtered(dpdk_sandbox, kernel, mode):
    sandbox = dpdk_sandbox
    config = f'[binding]\nvhostuser_dir = "{sandbox.rundir}"\nvhostuser_mode = "{mode}"'
    agent = sandbox.start_agent(config=config)
    agent.apply(state(security_groups=["web"]))
    start_server(sandbox)

    def without_msix(arguments):
        assert "-netdev vhost-user" in arguments
        return f"{arguments},vectors=0"  # QEMU 7.2 crashes on it when the CPU is emulated

    report = boot(sandbox, agent, kernel, "qemu", adapt=without_msix)
    assert (report.lease, report.reached) == (ADDRESS, {ALLOWED})


FLAT = {"provider:network_type": "flat", "provider:physical_network": "lab"}


def start_server_on_bridge(sandbox, bridge):
    server = start_server(sandbox, plug=False)
    sandbox.run("ip", "link", "add", "name", bridge, "up", "type", "bridge")
    sandbox.run("ip", "link", "set", server.name, "master", bridge)


@pytest.mark.parametrize("vnic_edge", ["qemu", "libvirt"])
def test_a_guest_takes_a_lease_over_a_linux_bridge(sandbox, kernel, vnic_edge):
    agent = sandbox.start_agent(config='[binding]\nlinux_bridges = {lab = "lan"}')
    agent.apply(state(FLAT))
    start_server_on_bridge(sandbox, "lan")
    report = boot(sandbox, agent, kernel, vnic_edge, denied_wait=60)
    assert (report.lease, report.reached) == (ADDRESS, {ALLOWED, DENIED})


def test_a_guest_takes_a_lease_over_macvtap(sandbox, kernel):
    """Not by libvirt, whose /dev/tap<low index> could be that of a macvtap outside the sandbox."""
    # The node's name follows from the uplink's, and /dev is shared with other sandboxes.
    uplink, device = f"up{secrets.token_hex(4)}", start_server(sandbox, plug=False).name
    for change in ((device, "down"), (device, "name", uplink), (uplink, "up")):
        sandbox.run("ip", "link", "set", *change)
    agent = sandbox.start_agent(config=f'[binding]\nmacvtap_interfaces = {{lab = "{uplink}"}}')
    agent.apply(state(FLAT, **{"binding:vnic_type": "macvtap"}))
    report = boot(sandbox, agent, kernel, "qemu", denied_wait=60)
    assert (report.lease, report.reached) == (ADDRESS, {ALLOWED, DENIED})


def test_a_guest_takes_a_lease_over_the_example_vendors_edge(
    sandbox, kernel, tmp_path, monkeypatch
):
    install = ("pip", "install", "--quiet", "--no-deps", "--target", tmp_path)
    subprocess.run([sys.executable, "-m", *install, ROOT / "examples/vendor-edge"], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    config = '[binding]\ndrivers = ["acme", "ovs"]\n[binding.options.acme]\nnet = 3'
    agent = sandbox.start_agent(config=config)
    agent.apply(state())
    start_server_on_bridge(sandbox, "acme3")

    def on_the_lane(arguments):
        assert links(sandbox)[TAP]["master"] == "acme3"
        return arguments

    report = boot(sandbox, agent, kernel, "qemu", denied_wait=60, adapt=on_the_lane)
    assert report.lease == ADDRESS
