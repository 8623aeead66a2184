"""How the libvirt hook tells a port's NIC from a stranger's, and that it harms no stranger."""

import os
import subprocess
import sys

import pytest

from portwright.cli.libvirt.domain import read_domain
from portwright.plug import compose
from tests.plug.ports import MAC, MACVTAP, SOCKET, on_vf, vif

DOMAIN = """<domain type="test"><name>d</name><memory>1024</memory><os><type>hvm</type></os>
<devices>{}</devices></domain>"""
HOOK = "from portwright.cli.libvirt.hook import main; main()"


@pytest.mark.slow
def test_each_kind_of_nic_is_recognised_after_libvirt_has_rewritten_it(tmp_path):
    vifs = [
        vif("ovs", {"ovs_create_tap": True}),
        vif("ovs", {"device_suffix": "other"}),
        vif("ovs", {"ovs_hybrid_plug": True}),
        vif("bridge", {"bridge_name": "lan"}),
        vif("macvtap", MACVTAP),
        vif("vhostuser", {"vhostuser_socket": SOCKET}),
        vif("hw_veb", {"vlan": 7}, port=on_vf()),
        vif("hw_veb", {"vlan": 7}, port=on_vf(slot="0000:03:0a.1")),
    ]
    rendered = [compose(each).config.text for each in vifs]
    for text in rendered:
        (tmp_path / "d.xml").write_text(DOMAIN.format(text))
        virsh = ("virsh", "--quiet", "--connect", "test:///default", "define d.xml; dumpxml d")
        dumped = subprocess.run(virsh, cwd=tmp_path, capture_output=True, check=True).stdout
        (nic,) = read_domain(dumped).nics
        assert [other for other in rendered if nic.is_rendered_as(other)] == [text]


@pytest.mark.parametrize("operation", ["migrate", "prepare", "release"])
@pytest.mark.parametrize(
    "xml",
    ["<domain", DOMAIN.format(f'<interface type="bridge"><mac address="{MAC}"/></interface>')],
)
def test_without_an_agent_the_hook_succeeds_and_prints_no_xml(operation, xml, tmp_path):
    names = ("OVS_RUNDIR", "PORTWRIGHT_SOCKET", "PORTWRIGHT_STATE_DIR")
    env = os.environ | {name: str(tmp_path / name) for name in names}
    command = (sys.executable, "-c", HOOK, "d", operation, "begin", "-")
    result = subprocess.run(command, input=xml, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (0, "", [])
