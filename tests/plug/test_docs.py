"""The examples in the docs run as they are written."""

import re
import sys
from pathlib import Path

from .ports import links

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_libvirt_guide_gets_as_far_as_the_interface(sandbox, agent, tmp_path):
    (tmp_path / "state.yaml").write_text(blocks("libvirt.md", "yaml")[0])
    _agent, *commands = blocks("libvirt.md", "sh")[:4]
    portwright = f'portwright() {{ "{sys.executable}" -m portwright "$@"; }}'
    # A daemon would leave the sandbox by `ip netns exec`, so dnsmasq only checks its options.
    script = "\n".join([f"cd {tmp_path}", portwright, *commands]).replace(
        "dnsmasq", "dnsmasq --test"
    )
    sandbox.run("bash", "-ec", script)
    assert agent.wait_for("gateway", "complete")
    assert agent.wait_for("web-1", "complete")
    # The guide is for the kernel's datapath, which needs no word about checksums.
    printed = re.sub(
        r" *<driver>.*</driver>\n", "", (tmp_path / "web-1-nic.xml").read_text(), flags=re.S
    )
    assert printed == blocks("libvirt.md", "xml")[0]


def test_the_python_example_plugs_and_unplugs(sandbox):
    sandbox.add_bridge()
    result = sandbox.run(sys.executable, "-c", blocks("plugging.md", "python")[0])
    assert "ifname=tapweb-1" in result.stdout
    assert "tapweb-1" not in links(sandbox)
