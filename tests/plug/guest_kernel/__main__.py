"""Runs `checks.py` inside a guest that has what a build machine lacks: vhost-net, VLANs, an IOMMU
and an SR-IOV NIC. The guest sees this machine's files read-only, under an overlay in its memory.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from portwright.testing.initramfs import Kernel

ROOT = Path(__file__).parents[3].resolve()
MODULES = """virtio_pci 9p 9pnet_virtio overlay tun vhost_net veth bridge 8021q macvtap
    igb igbvf vfio_pci vfio_iommu_type1""".split()  # noqa: SIM905
VERDICT = "the checks exited with "
SCRIPT = """\
mkdir /lower /upper /new
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /lower
mount -t tmpfs tmpfs /upper; mkdir /upper/data /upper/work
mount -t overlay -o lowerdir=/lower,upperdir=/upper/data,workdir=/upper/work overlay /new
for folder in proc sys dev; do mount -o move /$folder /new/$folder; done
exec switch_root /new /bin/sh -c {command}
"""


def qemu(kernel, initramfs):
    root = ROOT / ".cache/qemu-igb"
    return [
        *(root / "usr/bin/qemu-system-x86_64", "-L", root / "usr/share/qemu"),
        *("-L", root / "usr/share/seabios", "-accel", "tcg", "-smp", "2", "-m", "3G"),
        *("-machine", "q35", "-device", "intel-iommu,intremap=on,caching-mode=on"),
        *("-device", "pcie-root-port,id=rp,slot=1", "-device", "igb,bus=rp,romfile="),
        *("-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio"),
        "-virtfs",
        "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
        *("-kernel", kernel.image, "-initrd", initramfs),
        *("-append", "console=ttyS0 quiet panic=-1 intel_iommu=on no_timer_check"),
    ]


def main():
    checks = Path(__file__).with_name("checks.py").resolve()
    pytest = [sys.executable, "-m", "pytest", "-v", "--color=no", "--timeout=1800", str(checks)]
    command = (
        f"cd {shlex.quote(str(ROOT))}; export PATH=/usr/sbin:/usr/bin:/sbin:/bin; "
        f"{shlex.join([*pytest, *sys.argv[1:]])}; echo {VERDICT}$?; busybox poweroff -f"
    )
    kernel = Kernel(ROOT / ".cache/kernel")
    libraries = ":".join(map(str, ROOT.glob(".cache/qemu-igb/**/lib/*-linux-gnu")))
    status = 1
    with tempfile.TemporaryDirectory() as folder:
        initramfs = Path(folder, "initramfs")
        kernel.build_initramfs(initramfs, SCRIPT.format(command=shlex.quote(command)), MODULES)
        with subprocess.Popen(
            qemu(kernel, initramfs),
            env=os.environ | {"LD_LIBRARY_PATH": libraries},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            errors="replace",
        ) as guest:
            for line in guest.stdout:
                print(line, end="", flush=True)
                if line.startswith(VERDICT):
                    status = int(line.removeprefix(VERDICT))
    return status


sys.exit(main())
