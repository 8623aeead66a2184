"""All the tests, Tempest's and the lab's own, and how to run some of them on a cloud."""

import subprocess
import tempfile
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from portwright.testing import SandboxError
from portwright.testing.tools import execute

from ..processes import PATIENCE, environment, program, write_ini
from . import settings
from .cloud import FullCloud
from .results import Result, Results
from .scenarios import SCENARIOS

_RUNNER = Path(__file__).with_name("runner.py")


def all_tests() -> list[str]:
    """It needs no cloud."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_ini(folder / "tempest.conf", settings.tempest(folder, ["", "", ""], "", []))
        command = [str(program("python", settings.VENV)), str(_RUNNER)]
        listed = execute(command, _environment(folder), timeout=PATIENCE)
    return [*listed.stdout.splitlines(), *SCENARIOS]


def run(cloud: FullCloud, tests: Sequence[str], results: Results, jobs: int) -> None:
    """Tempest's tests run in `jobs` processes. The lab's own measure times, so they run alone."""
    if upstream := [test for test in tests if test not in SCENARIOS]:
        _run_tempest(cloud, upstream, results, jobs)
    for test in filter(SCENARIOS.__contains__, tests):
        results.record(test, _run_scenario(cloud, test))


def _run_tempest(cloud: FullCloud, tests: Sequence[str], results: Results, jobs: int) -> None:
    controller = cloud.controller
    runner = controller.namespace.spawn(
        *(program("python", settings.VENV), _RUNNER, results.folder.absolute(), jobs),
        env=_environment(controller.directory),
        stdin=subprocess.PIPE,
        stdout=None,
        text=True,
    )
    runner.communicate("\n".join(tests))
    if runner.returncode:
        errors = controller.daemons.log("spawned")[-4000:]
        raise SandboxError(f"Tempest exited with {runner.returncode}:\n{errors}")


def _run_scenario(cloud: FullCloud, test: str) -> Result:
    began = time.monotonic()
    try:
        with ExitStack() as cleanup:
            measured = SCENARIOS[test](cleanup, cloud)
    except (SandboxError, OSError, subprocess.TimeoutExpired):
        return Result("failed", round(time.monotonic() - began), traceback.format_exc())
    return Result("passed", round(time.monotonic() - began), measured)


def _environment(folder: Path) -> dict[str, str]:
    return environment() | {
        # A test that has failed describes the network through `sudo`.
        "PATH": f"{settings.SCRIPTS}:{environment()['PATH']}",
        "TEMPEST_CONFIG_DIR": str(folder),
        "TEMPEST_CONFIG": "tempest.conf",
    }
