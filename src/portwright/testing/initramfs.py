"""Boot files for a small Linux guest: a distribution's kernel, and an initramfs of busybox."""

import lzma
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from portwright.testing.tools import SandboxError, execute, find

_PRELUDE = """\
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module"; done
"""


class Kernel:
    """The kernel under `root`: an unpacked kernel package, or / on a machine that has one."""

    def __init__(self, root: Path) -> None:
        self.root = root
        if not (images := sorted(root.glob("boot/vmlinuz-*"))):
            raise SandboxError(f"there is no kernel in {root}/boot")
        self.image = images[-1]
        self.version = self.image.name.removeprefix("vmlinuz-")
        files = root.glob(f"**/modules/{self.version}/kernel/**/*.ko*")
        self._files = {path.name.partition(".")[0].replace("-", "_"): path for path in files}

    def build_initramfs(self, target: Path, script: str, modules: Iterable[str]) -> None:
        """One that loads the modules, runs a shell script and powers off."""
        busybox = find("busybox")
        libraries = re.findall(r"/\S+", execute([find("ldd"), busybox], {}, check=False).stdout)
        with tempfile.TemporaryDirectory(dir=target.parent) as name:
            tree = Path(name)
            for folder in ("bin", "dev", "modules", "proc", "sys"):
                (tree / folder).mkdir()
            shutil.copy(busybox, tree / "bin/busybox")
            for library in libraries:
                (tree / library[1:]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(library, tree / library[1:])
            for number, code in enumerate(self._with_dependencies(modules, {}).values()):
                (tree / f"modules/{number:02}.ko").write_bytes(code)
            (tree / "init").write_text(f"{_PRELUDE}{script}\npoweroff -f\n")
            (tree / "init").chmod(0o755)
            listing = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
            with target.open("wb") as archive:
                command = [busybox, "cpio", "-o", "-H", "newc"]
                subprocess.run(
                    command, input=listing.encode(), stdout=archive, cwd=tree, check=True
                )

    def _with_dependencies(self, names: Iterable[str], found: dict[str, bytes]) -> dict[str, bytes]:
        """The modules' code, in the order of loading. One without a file is built in."""
        for name in (name.replace("-", "_") for name in names):
            if name not in found and (path := self._files.get(name)):
                code = path.read_bytes()
                code = lzma.decompress(code) if path.suffix == ".xz" else code
                if needs := re.search(rb"\0depends=([^\0]+)", code):
                    self._with_dependencies(needs[1].decode().split(","), found)
                found[name] = code
        return found
