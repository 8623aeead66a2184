"""The examples are packages that work once installed, and the guide shows their real code."""

import ast
import re
import shutil
import sys
import textwrap
from importlib import import_module

import pytest

from portwright import feature
from tests.pipeline.lab import EXAMPLE, ROOT
from tests.test_install import run, wheel

NAMES = ("service-chain", "blocklist", "mail-permits")


def source_of(name, examples=ROOT / "examples"):
    return examples / name / f"{name.replace('-', '_')}.py"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_examples_install_beside_the_wheel_and_act_on_real_packets(tmp_path):
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    programs, packages = tmp_path / "venv/bin", [examples / name for name in NAMES]
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run(programs / "pip", "install", "-q", wheel(tmp_path), *packages, "pytest", cwd=tmp_path)
    for name in NAMES:
        source_of(name, examples).unlink()  # Only the installed copy is left to import.

    check = ("pipeline", "--check", "--config", "agent.toml", "state.yaml")
    assert "no contention" in run(programs / "portwright", *check, cwd=packages[0])
    for package in packages:
        assert "1 passed" in run(programs / "pytest", cwd=package)

    sfc = shutil.copytree(ROOT / "packages/sfc", tmp_path / "sfc")
    run(programs / "pip", "install", "-q", sfc, cwd=tmp_path)
    shutil.rmtree(sfc / "src")
    assert "1 passed" in run(programs / "pytest", "-k", "each_group_in_order", cwd=sfc)


@pytest.mark.parametrize("name", NAMES)
def test_an_example_is_short_and_uses_only_public_names(name):
    text = source_of(name).read_text()
    assert len(text.splitlines()) < 150
    imports = [node for node in ast.parse(text).body if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("portwright")]
    assert ours
    for node in ours:
        assert node.module in ("portwright.feature", "portwright.model", "portwright.pipeline")
        assert {alias.name for alias in node.names} <= set(import_module(node.module).__all__)


def test_the_service_chain_package_uses_only_public_names():
    names = "feature", "functions", "model", "neutron.adapter", "pipeline"
    public = {f"portwright.{name}" for name in names}
    trees = [ast.parse(path.read_text()) for path in ROOT.glob("packages/sfc/src/**/*.py")]
    imports = (n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ImportFrom))
    ours = [node for node in imports if (node.module or "").startswith("portwright")]
    assert {node.module for node in ours} == public
    for node in ours:
        assert {alias.name for alias in node.names} <= set(import_module(node.module).__all__)


def test_the_reference_names_every_export_and_hook_of_a_feature():
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/features.md").read_text()))
    members = (vars(getattr(feature, name)) for name in ("Feature", "StateView", "Context"))
    names = {*feature.__all__, *(name for each in members for name in each if name[0] != "_")}
    assert names <= set(re.findall(r"\w+", code))


def test_the_guides_code_is_the_examples():
    guide = (ROOT / "docs/writing-an-extension.md").read_text()
    blocks = re.findall(r"```(?:python|toml|yaml)\n(.*?)```", guide, re.DOTALL)
    sources = [path.read_text() for path in EXAMPLE.iterdir() if path.is_file()]
    for block in blocks:
        forms = block, textwrap.indent(block, "    ")
        assert any(form in source for form in forms for source in sources), block
    shown = {line.strip() for block in blocks for line in block.splitlines()}
    body = (EXAMPLE / "service_chain.py").read_text().partition("\n\n\n")[2]
    assert {line.strip() for line in body.splitlines()} <= shown
