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
    "etc/passwd": (
        f"root:*:0:0::/root:/bin/sh\n{USER}:*:0:0::/root:/bin/sh\ntcpdump:*:1:1::/:/bin/false\n"
    ),
    "etc/group": "root:x:0:\n",
    "etc/inittab": "::ctrlaltdel:/bin/reboot -f\n",
}
# BusyBox's own ping cannot forbid fragmentation.
_PROGRAMS = ("busybox", "dropbear", "blkid", "ping")
_ADVANCED_PROGRAMS = ("bash", "nping", "tcpdump")
_PYTHON = "/usr/bin/python3"
# It prints the files that Python needs for the scripts of the multicast test. Without the folder of
# `mmap`, Python warns as it starts, which kills a script whose SSH session has ended.
_LIST_MODULES = """import mmap, socket, struct, sys
for module in sys.modules.values():
    print(getattr(module, "__file__", ""), getattr(module, "__cached__", ""))"""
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

    def ramdisk(self, *, advanced: bool = False) -> bytes:
        """An advanced one has the further tools that some of the plugin's tests ask for."""
        with tempfile.TemporaryDirectory() as name:
            tree = Path(name)
            for folder in _FOLDERS.split():
                (tree / folder).mkdir(0o755, parents=True)
            for link, target in _LINKS.items():
                (tree / link).symlink_to(target)
            for path, text in _FILES.items():
                (tree / path).write_text(text)
            if advanced:
                _add_advanced_tools(tree)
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
    for binary in (*map(find, _PROGRAMS), str(_CACHE / "netcat/nc")):
        _add_binary(tree, binary)
    for script in (_HERE / "bin/sudo", *(_HERE / "guest").iterdir()):
        shutil.copy(script, tree if script.name == "init" else folder)
    for applet in execute([find("busybox"), "--list"], {}).stdout.split():
        if not (folder / applet).exists():
            (folder / applet).symlink_to("busybox")


def _add_advanced_tools(tree: Path) -> None:
    for binary in (*map(find, _ADVANCED_PROGRAMS), _PYTHON):
        _add_binary(tree, binary)
    _add_files(tree, execute([_PYTHON, "-IS", "-c", _LIST_MODULES], {}).stdout)


def _add_binary(tree: Path, binary: str) -> None:
    shutil.copy(binary, tree / "usr/bin")
    _add_files(tree, execute([find("ldd"), binary], {}).stdout)


def _add_files(tree: Path, listing: str) -> None:
    """Copies each file whose absolute path the listing has to the same place in the tree."""
    for path in re.findall(r"/(\S+)", listing):
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(f"/{path}", tree / path)
