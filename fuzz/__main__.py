"""python -m fuzz [TARGET...] [--seconds N]: runs Atheris. Its files go to .cache/fuzz."""

import argparse
import subprocess
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["portwright"]):
    import portwright.model.statefile.yaml_text  # noqa: F401  The reader imports it late.

    from .targets import TARGETS


def fuzz(name, seconds):
    target, seeds = TARGETS[name]
    corpus = Path(".cache/fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed{number}").write_bytes(seed)
    options = f"-max_total_time={seconds}", "-timeout=20", "-verbosity=0", "-print_final_stats=1"
    atheris.Setup([name, str(corpus), f"-artifact_prefix={corpus}-", *options], target)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    options = parser.parse_args()
    names = options.targets or list(TARGETS)
    if unknown := set(names) - TARGETS.keys():
        parser.error(f"there is no target {unknown.pop()}")
    if len(names) == 1:
        return fuzz(names[0], options.seconds)
    # Atheris ends its process, so each target gets one.
    command = sys.executable, "-m", "fuzz", f"--seconds={options.seconds}"
    return max(subprocess.call([*command, name]) != 0 for name in names)


sys.exit(main())
