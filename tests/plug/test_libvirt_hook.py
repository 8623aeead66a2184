"""The shipped hook under a real libvirtd. The domains start paused, so no guest has to boot."""

import json
import sys

import pytest

from portwright.testing import wait_until
from tests.support.libvirtd import Libvirtd

from .ports import links

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

NAME = "Web's <1> & co $(x)"
STRANGER = (
    '<interface type="ethernet"><mac address="fa:16:3e:00:00:01"/><script path=""/></interface>'
)
NOVA = '<metadata><n:instance xmlns:n="http://openstack.org/xmlns/libvirt/nova/1.1"/></metadata>'
STATE = {
    "networks": [{"id": "front"}, {"id": "back"}],
    "ports": [
        {"id": "a", "network_id": "front", "mac_address": "fa:16:3e:00:00:01"},
        {"id": "b", "network_id": "back", "mac_address": "fa:16:3e:00:00:02"},
        {"id": "same-mac", "network_id": "back", "mac_address": "fa:16:3e:00:00:01"},
    ],
}


@pytest.fixture
def libvirtd(sandbox, agent):
    agent.apply(STATE)
    return Libvirtd(sandbox)


def render(sandbox, port, *flags):
    command = (sys.executable, "-m", "portwright", "render", "-", "--port", port, *flags)
    return sandbox.run(*command, input=json.dumps(STATE)).stdout


def taps(sandbox):
    devices = {name for name in links(sandbox) if name.startswith("tap")}
    assert devices == set(sandbox.vsctl("list-ports", sandbox.bridge).split())
    return devices


def test_a_domain_s_ports_follow_it_through_a_reboot_of_the_host(sandbox, agent, libvirtd):
    queues = ("--queues", 2, "--transport", "tap")
    libvirtd.define(NAME, render(sandbox, "a") + render(sandbox, "b", *queues))
    libvirtd.virsh("start", NAME, "--paused")
    assert taps(sandbox) == {"tapa", "tapb"}

    libvirtd.virsh("autostart", NAME)
    libvirtd.lose_power()
    agent.kill()
    sandbox.namespace.ip(["link delete tapa", "link delete tapb"])
    sandbox.restart_vswitchd()
    agent.start()
    libvirtd.start()
    wait_until(lambda: "running" in libvirtd.virsh("domstate", NAME).stdout, "the autostart")
    for port in "ab":
        agent.wait_for(port, "complete")
        assert "LOWER_UP" in links(sandbox)[f"tap{port}"]["flags"]

    agent.kill()
    libvirtd.virsh("destroy", NAME)
    assert taps(sandbox) == set()


def test_other_domains_are_neither_helped_nor_harmed(sandbox, agent, libvirtd):
    libvirtd.define("stranger", STRANGER)
    libvirtd.define("novas", render(sandbox, "a"), metadata=NOVA)
    libvirtd.define("ours", render(sandbox, "b"))
    libvirtd.define("clone", render(sandbox, "a") + render(sandbox, "b"))

    assert "doesn't exist" in libvirtd.virsh("start", "novas", "--paused", check=False).stderr
    libvirtd.virsh("start", "stranger", "--paused")
    assert taps(sandbox) == set()

    libvirtd.virsh("start", "ours", "--paused")
    before = links(sandbox)["tapb"]
    refused = libvirtd.virsh("start", "clone", "--paused", check=False)
    assert "port 'b': another guest is using tapb" in refused.stderr
    assert taps(sandbox) == {"tapb"}
    assert links(sandbox)["tapb"]["ifindex"] == before["ifindex"]

    agent.kill()
    libvirtd.virsh("destroy", "stranger")
    libvirtd.virsh("start", "stranger", "--paused")
