"""The versions of Neutron's objects that this host asks for: those of its installed Neutron.

That is the stock agent's rule, so the usual order of upgrades (servers first) holds for us too.
Importing Neutron takes seconds and memory that is never returned, so a child process does it.
"""

import asyncio
import json
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from portwright.agent.errors import AgentError

from .objects import TYPES

_FILE_NAME = "object-versions.json"


async def installed_versions(cache: Path | None = None) -> dict[str, str]:
    """`cache` is a folder in which the answer is kept, for as long as that Neutron is installed."""
    if cache is None:
        return await _ask_neutron()
    with suppress(OSError, ValueError, KeyError, TypeError, PackageNotFoundError):
        kept = json.loads((cache / _FILE_NAME).read_bytes())[version("neutron")]
        return {type_: kept[type_] for type_ in TYPES}
    versions = await _ask_neutron()
    with suppress(OSError, PackageNotFoundError):
        (cache / _FILE_NAME).write_text(json.dumps({version("neutron"): versions}))
    return versions


async def _ask_neutron() -> dict[str, str]:
    child = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        __name__,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    output, errors = await child.communicate()
    if child.returncode:
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise AgentError(f"cannot load Neutron's library ({cause}): install portwright[neutron]")
    return dict(json.loads(output))


if __name__ == "__main__":
    from neutron.api.rpc.callbacks.resources import LOCAL_RESOURCE_VERSIONS

    print(json.dumps({type_: LOCAL_RESOURCE_VERSIONS[type_] for type_ in TYPES}))
