"""Third parties' packages, laid out in a folder as pip would install them."""

import shutil
import tomllib
from pathlib import Path


def install(folder, source, **groups):
    """`source` becomes the module `vendor`. `drivers={"a": "A"}` offers `vendor:A` as driver a."""
    folder.mkdir(exist_ok=True)
    (folder / "vendor.py").write_text(source)
    entries = {
        f"portwright.{group}": {name: f"vendor:{value}" for name, value in offered.items()}
        for group, offered in groups.items()
    }
    _announce(folder, "vendor", entries)


def install_example(folder, name):
    example = Path(__file__).parents[2] / "examples" / name
    shutil.copytree(example, folder, dirs_exist_ok=True)
    project = tomllib.loads((example / "pyproject.toml").read_text())["project"]
    _announce(folder, "example", project["entry-points"])


def _announce(folder, name, entries):
    (package := folder / f"{name}-1.dist-info").mkdir()
    (package / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    lines = []
    for group, offered in entries.items():
        lines += [f"[{group}]", *(f"{key} = {value}" for key, value in offered.items())]
    (package / "entry_points.txt").write_text("\n".join(lines))
