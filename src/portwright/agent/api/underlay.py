"""Probes the way to other hosts: tunnel peers by ping, and physical networks by their links."""

import asyncio
import re
import subprocess
from typing import Literal

from msgspec import Struct

from portwright.ovsdb import Database
from portwright.ovsdb.notation import members, named, optional, select

_IP_HEADER = {False: 20, True: 40}
_ICMP_HEADER = 8
_TIME = re.compile(r"time=([\d.]+) ms")


class Health(Struct, frozen=True):
    """What a probe found. A `silent` peer may be dead, or may only ignore ping."""

    state: Literal["ok", "unreachable", "silent", "mtu", "unchecked"]
    detail: str


async def probe_peer(local_ip: str, peer: str, payload: int | None) -> Health:
    """`payload` is the most that a tunnel puts behind the outer IP header, if that is known."""
    try:
        small = await _ping(local_ip, peer, 56)
    except OSError as error:
        return Health("unchecked", f"`ping` cannot be run: {error.strerror}")
    if not (answer := _TIME.search(small.stdout)):
        if "unreachable" in small.stdout.lower():
            return Health("unreachable", f"the underlay cannot reach {peer} from {local_ip}")
        if small.returncode != 1:
            return Health("unchecked", small.stdout.strip().rpartition("\n")[2])
        return Health("silent", f"{peer} does not answer ping: the underlay or that host is down")
    if payload is None:
        return Health("ok", f"{peer} answers in {answer[1]} ms")
    size = payload + _IP_HEADER[":" in peer]
    if (await _ping(local_ip, peer, payload - _ICMP_HEADER)).returncode:
        return Health(
            "mtu",
            f"{peer} answers small packets but not those of {size} bytes: raise the underlay's "
            "MTU, or lower the network's",
        )
    return Health("ok", f"{peer} answers in {answer[1]} ms, also at {size} bytes")


async def probe_bridge(database: Database, bridge: str, mtu: int | None) -> Health:
    """Looks at the NICs of a mapped bridge. The switches beyond them cannot be seen."""
    found, ports, interfaces = await database.transact(
        select("Bridge", named(bridge), "ports"),
        select("Port", [], "_uuid", "interfaces"),
        select("Interface", [], "_uuid", "name", "type", "link_state", "mtu"),
    )
    own = [port for row in found["rows"] for port in members(row["ports"])]
    held = [i for row in ports["rows"] if row["_uuid"] in own for i in members(row["interfaces"])]
    nics = [
        row
        for row in interfaces["rows"]
        if row["_uuid"] in held and row["type"] not in ("internal", "patch")
    ]
    if not nics:
        return Health("unchecked", f"bridge {bridge} has no NIC of its own")
    up = [row for row in nics if optional(row["link_state"]) == "up"]
    if not up:
        return Health("unreachable", f"{_names(nics)} on bridge {bridge} has no link")
    if small := [row for row in up if mtu and (optional(row["mtu"]) or mtu) < mtu]:
        return Health("mtu", f"{_names(small)} on bridge {bridge} has an MTU under {mtu}")
    return Health("ok", f"{_names(up)} on bridge {bridge} has a link")


def _names(rows: list[dict[str, str]]) -> str:
    return ", ".join(sorted(row["name"] for row in rows))


async def _ping(source: str, target: str, size: int) -> subprocess.CompletedProcess[str]:
    # The kernel reports a neighbour as unreachable after three seconds.
    once = "-n", "-c", "1", "-w", "4", "-M", "do", "-s", str(size), "-I", source
    return await asyncio.to_thread(
        subprocess.run,
        ["ping", *once, "--", target],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env={"LC_ALL": "C", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
    )
