"""The guests' image: Debian's kernel, and a RAM disk of BusyBox and Dropbear in place of CirrOS."""

import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from portwright.testing.initramfs import Kernel
from portwright.testing.tools import execute, find

_HERE = Path(__file__).parent
_CACHE = _HERE.parents[1] / ".cache"
_MODULES = "virtio_pci virtio_net virtio_rng ata_piix sr_mod isofs button evdev 8021q"
_FOLDERS = "usr/bin usr/lib usr/lib64 dev etc mnt modules proc root/.ssh sys tmp var/log var/run"
_LINKS = {
    "bin": "usr/bin",
    "sbin": "usr/bin",
    "usr/sbin": "bin",
    "lib": "usr/lib",
    "lib64": "usr/lib64",
}
USER = "cirros"
_FILES = {
    "etc/passwd": f"root:*:0:0::/root:/bin/sh\n{USER}:*:0:0::/root:/bin/sh\n",
    "etc/group": "root:x:0:\n",
    "etc/inittab": "::ctrlaltdel:/bin/reboot -f\n",
}
_XZ_MAGIC = b"\xfd7zXZ\0"
COMMAND_LINE = "console=ttyS0 quiet no_timer_check mitigations=off cryptomgr.notests"


class GuestImage(Kernel):
    """A kernel and a RAM disk, which hold the whole guest. It never opens its root disk."""

    def __init__(self) -> None:
        super().__init__(_CACHE / "kernel")

    def kernel(self) -> bytes:
        """Unpacked, because an emulated CPU takes many seconds to unpack it."""
        packed = self.image.read_bytes()
        return lzma.LZMADecompressor().decompress(packed[packed.index(_XZ_MAGIC) :])

    def ramdisk(self) -> bytes:
        with tempfile.TemporaryDirectory() as name:
            tree = Path(name)
            for folder in _FOLDERS.split():
                (tree / folder).mkdir(0o755, parents=True)
            for link, target in _LINKS.items():
                (tree / link).symlink_to(target)
            for path, text in _FILES.items():
                (tree / path).write_text(text)
            _add_programs(tree)
            self._add_modules(tree / "modules")
            execute([find("dropbearkey"), "-t", "ed25519", "-f", f"{tree}/etc/host_key"], {})
            listing = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
            command = [find("busybox"), "cpio", "-o", "-H", "newc"]
            return subprocess.check_output(command, input=listing.encode(), cwd=tree)

    def _add_modules(self, folder: Path) -> None:
        modules = self._with_dependencies(_MODULES.split(), {})
        for number, (name, code) in enumerate(modules.items()):
            (path := folder / f"{number:02}-{name}.ko").write_bytes(code)
            # This drops the type information and the signature, which are slow to check.
            execute([find("objcopy"), "--remove-section=.BTF", str(path)], {})


def _add_programs(tree: Path) -> None:
    folder = tree / "usr/bin"
    # BusyBox's own ping cannot forbid fragmentation.
    programs = map(find, ("busybox", "dropbear", "blkid", "ping"))
    for binary in (*programs, str(_CACHE / "netcat/nc")):
        shutil.copy(binary, folder)
        for library in re.findall(r"/(\S+)", execute([find("ldd"), binary], {}).stdout):
            (tree / library).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(f"/{library}", tree / library)
    for script in (_HERE / "bin/sudo", *(_HERE / "guest").iterdir()):
        shutil.copy(script, tree if script.name == "init" else folder)
    for applet in execute([find("busybox"), "--list"], {}).stdout.split():
        if not (folder / applet).exists():
            (folder / applet).symlink_to("busybox")
