"""Portwright works once installed, far from its checkout and without its development tools."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PINS = dict.fromkeys(
    ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"), (ROOT / "constraints.txt").as_uri()
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, cwd, **env):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        command, cwd=cwd, env=inherited | PINS | env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(place):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", place, ROOT, cwd=place)
    return next(place.glob("*.whl"))


def git_url(place):
    """A repository of the work tree as it is now, committed or not."""
    shutil.copytree(ROOT / "src", place / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, place)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (("init",), ("add", "."), (*author, "commit", "-m", "Snapshot")):
        run("git", *command, cwd=place, GIT_CONFIG_GLOBAL=os.devnull)
    return f"git+{place.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_installed_demo_runs_and_leaves_nothing_behind(source, tmp_path):
    (tmp_path / "source").mkdir()
    requirement = source(tmp_path / "source")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run(tmp_path / "venv/bin/pip", "install", "--quiet", requirement, cwd=tmp_path)

    with tempfile.TemporaryDirectory(dir="/tmp") as empty:
        command = (tmp_path / "venv/bin/portwright", "demo", "--json")
        results = json.loads(run(*command, cwd=empty, HOME=empty, TMPDIR=empty))
        assert not list(Path(empty).iterdir())
        # The keeper, the switch and dnsmasq all have that directory in their command lines.
        assert empty not in run("ps", "-eww", "-o", "args", cwd=tmp_path)
    assert {port["phase"] for port in results["ports"]} == {"complete"}
    assert {connection["passed"] for connection in results["connections"]} == {True, False}
