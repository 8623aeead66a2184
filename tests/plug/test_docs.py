"""The examples in the docs run as they are written."""

import ast
import inspect
import re
import sys
from pathlib import Path

from portwright import binding, plug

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
