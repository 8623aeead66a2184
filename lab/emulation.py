"""Boots Debian's kernel on an emulated CPU, for the modules and devices that this machine lacks.

The guest sees this machine's files read-only, under an overlay in its memory. So it runs the same
programs as the machine does, and leaves nothing behind.
"""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from portwright.testing.initramfs import Kernel
from portwright.testing.sandbox import DATAPATH_VARIABLE

ROOT = Path(__file__).parents[1].resolve()
DATAPATH_MODULES = (
    *("crc32c_generic", "openvswitch", "nf_conntrack_netlink", "veth", "tun", "8021q"),
    *("vport_vxlan", "vport_geneve", "vport_gre", "ip6_gre", "sch_htb", "bridge"),
)
KERNEL_DATAPATH = {DATAPATH_VARIABLE: "system"}
"""The environment in which a sandbox takes the kernel's datapath."""
EXITED = "the guest's command exited with "
"""The guest's last line on its console is this and the exit status."""

_MODULES = ("virtio_pci", "9p", "9pnet_virtio", "overlay")
_ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "PYTHONPATH": ROOT / "src",
    "TMPDIR": "/guest",
    "PORTWRIGHT_SANDBOX_PATIENCE": 600,
}
_SHARE = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
_SCRIPT = """\
mkdir /lower /upper /new
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /lower
mount -t tmpfs tmpfs /upper; mkdir /upper/data /upper/work
mount -t overlay -o lowerdir=/lower,upperdir=/upper/data,workdir=/upper/work overlay /new
for folder in proc sys dev; do mount -o move /$folder /new/$folder; done
mkdir /new/dev/shm /new/guest; mount -t tmpfs tmpfs /new/guest
hostname guest
exec switch_root /new /bin/sh -c {command}
"""


def qemu_arguments(
    initramfs: Path,
    command: Sequence[str],
    modules: Iterable[str],
    env: Mapping[str, object],
    kernel_options: str = "",
) -> list[str]:
    """Writes `initramfs`, and returns what makes QEMU run `command` in the checkout and stop.

    The guest's console is QEMU's standard output. It has no network card unless one is added.
    """
    variables = (f"{name}={value}" for name, value in {**_ENVIRONMENT, **env}.items())
    steps = (
        shlex.join(["cd", str(ROOT)]),
        shlex.join(["env", *variables, *command]),
        f'echo "{EXITED}$?"',
        "busybox poweroff -f",
    )
    kernel = Kernel(ROOT / ".cache/kernel")
    script = _SCRIPT.format(command=shlex.quote("; ".join(steps)))
    kernel.build_initramfs(initramfs, script, (*_MODULES, *modules))
    return [
        *("-accel", "tcg", "-m", "3G", "-virtfs", _SHARE),
        *("-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio"),
        *("-kernel", str(kernel.image), "-initrd", str(initramfs), "-append"),
        f"console=ttyS0 quiet panic=-1 no_timer_check mitigations=off {kernel_options}",
    ]
