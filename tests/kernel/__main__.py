"""Runs packet tests on the kernel datapath, in an emulated guest that has no network.

The arguments are pytest's; if they name no test, it runs `SUITE`.
"""

import sys

from lab.emulation import DATAPATH_MODULES, KERNEL_DATAPATH
from portwright.testing.tools import find
from tests.support.emulated import run_pytest

SUITE = [
    *("tests/kernel/checks.py", "tests/functions", "tests/agent/dataplane/test_uplinks.py"),
    *("tests/pipeline/test_actions.py", "tests/pipeline/test_together.py"),
    *("tests/agent/dataplane/test_tunnels.py", "tests/agent/switch/test_stale_devices.py"),
]
# The agent reopens devices only on the userspace datapath, since the kernel's does that by itself.
USERSPACE_ONLY = "tests/agent/switch/test_stale_devices.py::test_an_agent_that_was_killed_halfway"

arguments = [
    *("-m", "not slow", "--deselect", USERSPACE_ONLY),
    *("-o", f"testpaths={' '.join(SUITE)}", *sys.argv[1:]),
]
sys.exit(run_pytest([find("qemu-system-x86_64")], arguments, DATAPATH_MODULES, KERNEL_DATAPATH))
