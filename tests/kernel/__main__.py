"""Runs packet tests on the kernel datapath, in an emulated guest with Debian's kernel.

The guest sees this machine's files read-only, under an overlay in its memory, and has no network.
The arguments are pytest's; if they name no test, it runs `SUITE`.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from portwright.testing.initramfs import Kernel
from portwright.testing.sandbox import DATAPATH_VARIABLE
from portwright.testing.tools import find

ROOT = Path(__file__).parents[2].resolve()
SUITE = [
    *("tests/kernel/checks.py", "tests/functions", "tests/agent/dataplane/test_uplinks.py"),
    *("tests/pipeline/test_actions.py", "tests/pipeline/test_together.py"),
    *("tests/agent/dataplane/test_tunnels.py", "tests/agent/switch/test_stale_devices.py"),
]
# The agent reopens devices only on the userspace datapath, since the kernel's does that by itself.
USERSPACE_ONLY = "tests/agent/switch/test_stale_devices.py::test_an_agent_that_was_killed_halfway"
MODULES = (
    *("virtio_pci", "9p", "9pnet_virtio", "overlay", "crc32c_generic"),
    *("openvswitch", "nf_conntrack_netlink", "veth", "tun", "8021q"),
    *("vport_vxlan", "vport_geneve", "vport_gre", "ip6_gre"),
)
VERDICT = "pytest exited with "
SCRIPT = """\
mkdir /lower /upper /new
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /lower
mount -t tmpfs tmpfs /upper; mkdir /upper/data /upper/work
mount -t overlay -o lowerdir=/lower,upperdir=/upper/data,workdir=/upper/work overlay /new
for folder in proc sys dev; do mount -o move /$folder /new/$folder; done
mkdir /new/guest; mount -t tmpfs tmpfs /new/guest
exec switch_root /new /bin/sh -c {command}
"""


def qemu(kernel, initramfs):
    share = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
    return [
        *(find("qemu-system-x86_64"), "-accel", "tcg", "-m", "3G", "-virtfs", share),
        *("-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio"),
        *("-kernel", kernel.image, "-initrd", initramfs),
        *("-append", "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off"),
    ]


def main():
    environment = {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "PYTHONPATH": ROOT / "src",
        "TMPDIR": "/guest",
        "PORTWRIGHT_SANDBOX_PATIENCE": 600,
        DATAPATH_VARIABLE: "system",
    }
    pytest = [
        *("env", *(f"{name}={value}" for name, value in environment.items())),
        *(sys.executable, "-m", "pytest", "-v", "--color=no", "--timeout=1800", "-m", "not slow"),
        *("-p", "tests.kernel.prompt", "--tb=short", "--no-summary", "--deselect", USERSPACE_ONLY),
        *("-o", f"testpaths={' '.join(SUITE)}", *sys.argv[1:]),
    ]
    steps = f"cd {shlex.quote(str(ROOT))}", shlex.join(pytest), f"echo {VERDICT}$?"
    command = "; ".join([*steps, "busybox poweroff -f"])
    kernel, status = Kernel(ROOT / ".cache/kernel"), 1
    with tempfile.TemporaryDirectory() as folder:
        initramfs = Path(folder, "initramfs")
        kernel.build_initramfs(initramfs, SCRIPT.format(command=shlex.quote(command)), MODULES)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "errors": "replace"}
        with subprocess.Popen(qemu(kernel, initramfs), **pipes) as guest:
            for line in guest.stdout:
                print(line, end="", flush=True)
                if line.startswith(VERDICT):
                    status = int(line.removeprefix(VERDICT))
    return status


if __name__ == "__main__":
    sys.exit(main())
