"""What the agent needs of Open vSwitch, and what to tell an operator whose switch lacks it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

HOW_TO_START = (
    "Start it with `systemctl start openvswitch-switch`, or name its run directory with "
    "--ovs-rundir or OVS_RUNDIR. `portwright demo` needs no switch of yours."
)
OLDEST_VERSION = (3, 0)
# The first release of each series that has upstream commit 21410ff800cc. Later series all have it.
_CACHE_FIXED_IN = {(3, 0): 5, (3, 1): 3}


def version_of(text: str) -> tuple[int, int] | None:
    """The release in what `ovs-appctl version` answers."""
    found = re.search(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None


def too_old(text: str) -> str | None:
    """Why the agent cannot use this release, if it cannot."""
    if (version := version_of(text)) is None or version >= OLDEST_VERSION:
        return None
    return (
        "Open vSwitch {}.{} lacks the OpenFlow 1.5 flow monitor, by which the agent notices "
        "changes to its flows; it came in {}.{}"
    ).format(*version, *OLDEST_VERSION)


def cache_warning(text: str, datapath: str) -> str | None:
    """Warns of a release whose userspace datapath can give one cached flow another's actions."""
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    if found is None or datapath == "system":
        return None
    major, minor, patch = map(int, found.groups())
    if patch >= (fixed := _CACHE_FIXED_IN.get((major, minor), 0)):
        return None
    return (
        f"the userspace datapath of Open vSwitch {found[0]} can pass a denied packet just after a "
        f"change; {major}.{minor}.{fixed} has the fix (upstream commit 21410ff800cc)"
    )


def offload_warning(other_config: Mapping[str, str], datapath: str) -> str | None:
    """`other_config` is that of the table Open_vSwitch."""
    if other_config.get("hw-offload", "").lower() != "true" or datapath != "system":
        return None
    return (
        "hw-offload is on, but tc cannot match a connection's original tuple, by which replies "
        "are judged, so the replies of stateful ports stay in software"
    )


def why_unusable(path: Path, error: OSError) -> str:
    """The cause and the remedy for a socket of the switch's that could not be opened."""
    if isinstance(error, PermissionError):
        return (
            f"no permission to use {path} as user {os.geteuid()}. Run as root, or give that user "
            "access to Open vSwitch's sockets, as portwright-ovs-access@.service does."
        )
    cause = error.strerror or str(error) or "timed out"
    return f"Open vSwitch does not answer at {path}: {cause}. {HOW_TO_START}"
