"""The examples in the docs run as they are written."""

import ast
import inspect
import re
import sys
from pathlib import Path

import pytest

from portwright import binding, plug

from .ports import links

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def follow_the_libvirt_guide(sandbox, folder, *starts):
    """Runs the blocks that begin with these words."""
    (folder / "state.yaml").write_text(blocks("libvirt.md", "yaml")[0])
    commands = [block for block in blocks("libvirt.md", "sh") if block.startswith(starts)]
    assert len(commands) == len(starts)
    start = f'cd "{folder}"; PATH="{Path(sys.executable).parent}:$PATH:/usr/sbin"'
    sandbox.run("bash", "-ec", "\n".join([start, *commands]))


def test_the_libvirt_guide_gets_as_far_as_the_interface(sandbox, agent, tmp_path):
    follow_the_libvirt_guide(sandbox, tmp_path, "portwright apply", "portwright plug web-1")
    assert agent.wait_for("web-1", "complete")
    # The guide is for the kernel's datapath, which needs no word about checksums.
    printed = re.sub(
        r" *<driver>.*</driver>\n", "", (tmp_path / "web-1-nic.xml").read_text(), flags=re.S
    )
    assert printed == blocks("libvirt.md", "xml")[0]


@pytest.mark.slow
def test_the_guide_s_gateway_lets_a_guest_out_and_nobody_in(sandbox, agent, tmp_path):
    sandbox.run("iptables", "--policy", "FORWARD", "DROP")  # As Docker leaves it.
    follow_the_libvirt_guide(sandbox, tmp_path, "portwright apply", "portwright plug gateway")
    outside = sandbox.add_guest(None, "02:00:00:00:00:01", ["198.51.100.53/24"], plug=False)
    sandbox.run("ip", "address", "add", "198.51.100.1/24", "dev", outside.name)
    outside.run("ip", "route", "add", "192.0.2.0/24", "via", "198.51.100.1")
    guest = sandbox.add_guest("web-1", "fa:16:3e:00:00:01", ["192.0.2.11/24"])
    guest.run("ip", "route", "replace", "default", "via", "192.0.2.1")
    for port in ("gateway", "web-1"):
        agent.wait_for(port, "complete")

    listener = outside.listen(53)
    assert guest.connects("198.51.100.53", 53, 30)
    connection, (source, *_) = listener.accept()
    connection.close()
    assert source == "::ffff:198.51.100.1"

    guest.listen(80)
    sandbox.run("busybox", "nc", "-w", "30", "192.0.2.11", "80", "-e", "true")
    sandbox.run("iptables", "--policy", "FORWARD", "ACCEPT")
    assert not outside.connects("192.0.2.11", 80, 1)
    assert "remove veth" in agent.cli("unplug", "gateway").stdout
    assert "app0" not in links(sandbox)


def test_the_python_example_plugs_and_unplugs(sandbox):
    sandbox.add_bridge()
    result = sandbox.run(sys.executable, "-c", blocks("plugging.md", "python")[0])
    assert "ifname=tapweb-1" in result.stdout
    assert "tapweb-1" not in links(sandbox)


def members(cls):
    """The public attributes and methods that a class defines, written as the reference has them."""
    for node in ast.parse(inspect.getsource(cls)).body[0].body:
        if isinstance(node, ast.AnnAssign):
            yield f"{cls.__name__}.{node.target.id}: {ast.unparse(node.annotation)}"
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name[0] != "_":
            name, result = f"{cls.__name__}.{node.name}", ast.unparse(node.returns)
            arguments = ast.unparse(node.args).removeprefix("self").removeprefix(", ")
            if any("property" in ast.unparse(each) for each in node.decorator_list):
                yield f"{name}: {result}"
            else:
                keyword = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
                yield f"{keyword}{name}({arguments}) -> {result}"


def test_the_reference_has_every_member_with_its_signature():
    classes = [binding.Driver, binding.Host, binding.Binding, plug.Part, plug.VifEdge]
    classes += [plug.Transport, plug.VnicEdge, plug.GuestConfig, plug.Vif, plug.Step, plug.Changes]
    page = (DOCS / "parts.md").read_text().replace("\\|", "|")
    documented = re.findall(r"(?m)^\| `((?:async )?\w+\.\w+[:(][^`]*)`", page)
    assert documented == [member for cls in classes for member in members(cls)]
