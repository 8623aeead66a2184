"""Starting and stopping the lab's daemons, each with a log of its own."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from portwright.testing import SandboxError, tools, wait_until

T = TypeVar("T")
Sections: TypeAlias = Mapping[str, Mapping[str, object]]

NEWEST = Path(__file__).parents[1] / ".venv-openstack"
VENV = Path(os.environ.get("OPENSTACK_VENV") or NEWEST)
# Neutron's servers take most of a minute to start on a busy machine.
PATIENCE = 5 * tools.PATIENCE
_GRACE = 15.0


def program(name: str, venv: Path = VENV) -> Path:
    """A program of the OpenStack environment. Portwright's come from ours, which has no Neutron."""
    folder = Path(sys.executable).parent if name.startswith("portwright") else venv / "bin"
    if not (path := folder / name).exists():
        raise SandboxError(f"{path} is missing; `make openstack` installs it")
    return path


def environment() -> dict[str, str]:
    return {"PATH": f"{VENV}/bin:/usr/sbin:/usr/bin:/sbin:/bin", "no_proxy": "*"}


def merged(*layers: Sections) -> dict[str, dict[str, object]]:
    """The sections of several files as one. A later file's key stands."""
    sections: dict[str, dict[str, object]] = {}
    for layer in layers:
        for name, values in layer.items():
            sections.setdefault(name, {}).update(values)
    return sections


def write_ini(path: Path, sections: Sections) -> Path:
    lines = []
    for section, values in sections.items():
        lines.append(f"[{section}]")
        for key, value in values.items():
            # An option that takes several values is written once for each.
            lines += [f"{key} = {each}" for each in (value if isinstance(value, list) else [value])]
    path.write_text("\n".join([*lines, ""]))
    return path


class Daemons:
    """The daemons of one machine, by name. Its sandbox ends those that are left."""

    def __init__(self, spawn: Callable[..., subprocess.Popen[Any]], directory: Path) -> None:
        self._spawn = spawn
        self._directory = directory
        self._running: dict[str, subprocess.Popen[Any]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._running

    def start(self, name: str, *command: object, env: Mapping[str, str] | None = None) -> None:
        self._running[name] = self._spawn(
            *command,
            log=self._directory / f"{name}.log",
            env=environment() | dict(env or {}),
            start_new_session=True,
        )

    def stop(self, name: str, *, kill: bool = False) -> None:
        """Ends a daemon and the workers that it has forked."""
        process = self._running.pop(name)
        with suppress(subprocess.TimeoutExpired, ProcessLookupError):
            if not kill:
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(_GRACE)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait(PATIENCE)

    def signal(self, name: str, number: int) -> None:
        os.killpg(self._running[name].pid, number)

    def pid(self, name: str) -> int:
        return self._running[name].pid

    def log(self, name: str) -> str:
        path = self._directory / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def check(self) -> None:
        """Raises `SandboxError` if a daemon has died."""
        for name, process in list(self._running.items()):
            if (status := process.poll()) is not None:
                raise SandboxError(f"{name} exited with {status}:\n{self.log(name)[-4000:]}")

    def wait(self, condition: Callable[[], T | None], what: str, pause: float = 0.05) -> T:
        """Waits for a condition, but not once a daemon has died."""

        def checked() -> T | None:
            self.check()
            if not (result := condition()):
                time.sleep(pause)
            return result

        return wait_until(checked, what, PATIENCE)
