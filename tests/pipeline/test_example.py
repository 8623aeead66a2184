"""The example is a package that works once installed, and the guide shows its real code."""

import re
import shutil
import sys
import textwrap

import pytest

from tests.pipeline.lab import EXAMPLE, ROOT
from tests.test_install import run, wheel


@pytest.mark.timeout(900)
def test_the_example_installs_beside_the_wheel_and_steers_real_packets(tmp_path):
    example = shutil.copytree(EXAMPLE, tmp_path / "example")
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run(programs / "pip", "install", "-q", wheel(tmp_path), example, "pytest", cwd=tmp_path)
    (example / "service_chain.py").unlink()  # Only the installed copy is left to import.

    check = ("pipeline", "--check", "--config", "agent.toml", "state.yaml")
    assert "no contention" in run(programs / "portwright", *check, cwd=example)
    assert "1 passed" in run(programs / "pytest", "test_service_chain.py", cwd=example)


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
