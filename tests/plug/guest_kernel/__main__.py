"""Runs `checks.py` inside a guest that has what a build machine lacks: vhost-net, VLANs, an IOMMU
and an SR-IOV NIC.
"""

import sys
from pathlib import Path

from lab.emulation import ROOT
from tests.support.emulated import run_pytest

MODULES = (
    *("tun", "vhost_net", "veth", "bridge", "8021q", "macvtap"),
    *("igb", "igbvf", "vfio_pci", "vfio_iommu_type1"),
)

root = ROOT / ".cache/qemu-igb"
libraries = ":".join(map(str, root.glob("**/lib/*-linux-gnu")))
qemu = [
    *("env", f"LD_LIBRARY_PATH={libraries}", root / "usr/bin/qemu-system-x86_64"),
    *("-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios", "-smp", "2"),
    *("-machine", "q35", "-device", "intel-iommu,intremap=on,caching-mode=on"),
    *("-device", "pcie-root-port,id=rp,slot=1", "-device", "igb,bus=rp,romfile="),
]
checks = str(Path(__file__).with_name("checks.py").resolve())
sys.exit(run_pytest(qemu, [checks, *sys.argv[1:]], MODULES, {}, "intel_iommu=on"))
