"""Runs pytest in an emulated guest. As a plugin there, it shows each failure at once."""

import subprocess
import sys
import tempfile
from pathlib import Path

from lab.emulation import EXITED, qemu_arguments

_PYTEST = (
    *(sys.executable, "-m", "pytest", "-v", "--color=no", "--timeout=1800"),
    *("-p", __name__, "--tb=short", "--no-summary"),
)


def run_pytest(qemu, arguments, modules, env, kernel_options=""):
    """Passes its output on, and returns its exit status. `qemu` is the start of a command line."""
    status = 1
    with tempfile.TemporaryDirectory() as folder:
        command = [*_PYTEST, *arguments]
        boot = qemu_arguments(Path(folder, "initramfs"), command, modules, env, kernel_options)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "errors": "replace"}
        with subprocess.Popen([*qemu, *boot], **pipes) as guest:
            for line in guest.stdout:
                print(line, end="", flush=True)
                if line.startswith(EXITED):
                    status = int(line.removeprefix(EXITED))
    return status


def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\n{report.longreprtext}", flush=True)
