"""Finding, running and waiting for the programs that a sandbox is made of."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")

PATIENCE = float(os.environ.get("PORTWRIGHT_SANDBOX_PATIENCE", "60"))
"""Seconds to wait for what normally takes milliseconds. Only a failure ever waits this long."""

_DEBIAN_PACKAGES = {
    "busybox": "busybox",
    "dhclient": "isc-dhcp-client",
    "dnsmasq": "dnsmasq-base",
    "ethtool": "ethtool",
    "ip": "iproute2",
    "nsenter": "util-linux",
    "ovn-controller": "ovn-host",
    "ovn-nbctl": "ovn-common",
    "ovn-northd": "ovn-central",
    "ovs-ofctl": "openvswitch-switch",
    "ovs-vsctl": "openvswitch-switch",
    "ovs-vswitchd": "openvswitch-switch",
    "ovsdb-server": "openvswitch-switch",
    "ovsdb-tool": "openvswitch-switch",
}
_ADMIN_DIRECTORIES = ("/usr/local/sbin", "/usr/sbin", "/sbin")


class SandboxError(RuntimeError):
    """A sandbox could not be built, or something in it failed."""


def find(program: str) -> str:
    """The path of a program, also where an ordinary user's PATH does not look."""
    path = os.pathsep.join([*os.get_exec_path(), *_ADMIN_DIRECTORIES])
    if found := shutil.which(program, path=path):
        return found
    package = _DEBIAN_PACKAGES.get(program)
    advice = f"; on Debian and Ubuntu it is in the package {package}" if package else ""
    raise SandboxError(f"{program} is not installed{advice}")


def execute(
    command: Sequence[str],
    env: Mapping[str, str],
    *,
    input: str | None = None,
    check: bool = True,
    timeout: float = PATIENCE,
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end, with `env` added to the environment."""
    result = subprocess.run(
        command,
        env={**os.environ, **env},
        input=input or "",
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    if check and result.returncode:
        words = " ".join(command)[:500]
        raise SandboxError(f"{words} exited with {result.returncode}: {result.stderr.strip()}")
    return result


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.0001
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.02)
    return result
