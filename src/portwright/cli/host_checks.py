"""Checks that a host can run the agent. It only reads, and needs no agent."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal

from msgspec import Struct

from portwright.agent.config import Config
from portwright.agent.switch.requirements import cache_warning, offload_warning, too_old, version_of
from portwright.openflow import Connection, ProtocolError, Rejected
from portwright.ovsdb import Bridge, Database, OvsdbError, appctl
from portwright.ovsdb.notation import members, select

TESTED_VERSION = (3, 1)
_TIMEOUT = 10.0
_START = "start it with `systemctl start openvswitch-switch`, or set ovs_rundir"
_AS_ROOT = "run as root, or as a user in the group that owns it"
# As `ovs-appctl dpif/show-dp-features` names them.
_FEATURES = ("Recirc", "CT state", "CT zone", "CT mark", "CT orig tuple", "CT orig tuple for IPv6")


class Check(Struct, frozen=True):
    """The result of one of `doctor`'s checks."""

    name: str
    result: Literal["ok", "warning", "failed"]
    found: str
    remedy: str | None = None


async def check_host(config: Config) -> list[Check]:
    checks = list(_check_machine(config))
    try:
        async with asyncio.timeout(_TIMEOUT):
            async for check in _check_switch(config):
                checks.append(check)
    except (TimeoutError, ConnectionError, OvsdbError) as error:
        found = f"Open vSwitch stopped answering: {str(error) or 'timed out'}"
        checks.append(Check("switch", "failed", found, "see its log, and restart it"))
    return checks


def _check_machine(config: Config) -> Iterator[Check]:
    yield _check_directory("state directory", config.state_dir, "state_dir")
    yield _check_directory("socket directory", config.socket.parent, "socket")
    if (address := config.uplinks.local_ip) is not None:
        try:
            family = socket.AF_INET6 if config.uplinks.ip_version == 6 else socket.AF_INET
            with socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.bind((address, 0))
            yield Check("tunnel address", "ok", f"{address} is this host's")
        except OSError:
            remedy = "give an interface that address, or correct uplinks.local_ip"
            yield Check("tunnel address", "failed", f"no interface has {address}", remedy)


def _check_directory(name: str, path: Path, setting: str) -> Check:
    path = path.absolute()
    nearest = next(each for each in (path, *path.parents) if os.access(each, os.F_OK))
    if not nearest.is_dir():
        return Check(name, "failed", f"{nearest} is not a directory", f"change {setting}")
    if not os.access(nearest, os.W_OK | os.X_OK):
        remedy = f"run as the agent's user, or change {setting}"
        return Check(name, "failed", f"this user cannot write to {nearest}", remedy)
    if nearest == path and path.stat().st_mode & 0o002:
        return Check(name, "warning", f"anyone can write to {path}", f"chmod o-w {path}")
    return Check(name, "ok", f"{path} {'is writable' if nearest == path else 'can be made'}")


async def _check_switch(config: Config) -> AsyncIterator[Check]:
    path = config.ovs_rundir / "db.sock"
    try:
        database = await Database.open(path)
    except OSError as error:
        remedy = _AS_ROOT if isinstance(error, PermissionError) else _START
        yield Check("database", "failed", f"cannot use {path}: {error.strerror}", remedy)
        return
    with closing(database):
        bridges = await database.bridges()
        (root,) = await database.transact(
            select("Open_vSwitch", [], "datapath_types", "other_config")
        )
    yield Check("database", "ok", f"ovsdb-server answers at {path}")
    yield (version := await _check_version(config.ovs_rundir))
    if version.result == "failed":
        return
    bridge = bridges.get(config.bridge)
    datapath = config.datapath or (bridge.datapath_type if bridge else "system")
    offered = members(root["rows"][0]["datapath_types"]) if root["rows"] else []
    yield _check_datapath(datapath, offered)
    if found := cache_warning(version.found, datapath):
        remedy = "upgrade Open vSwitch, unless your distribution's package has that commit"
        yield Check("flow cache", "warning", found, remedy)
    for row in root["rows"]:
        if found := offload_warning(dict(row["other_config"][1]), datapath):
            remedy = "make the groups of ports that need offloading stateless"
            yield Check("offload", "warning", found, remedy)
    yield _check_bridge(config.bridge, bridge, datapath)
    if bridge is not None:
        yield await _check_features(config)
        yield await _check_openflow(config, bridge)
    for physical, name in config.uplinks.bridge_mappings.items():
        yield _check_mapped_bridge(physical, name, bridges.get(name), datapath)


async def _check_version(rundir: Path) -> Check:
    try:
        answer = (await appctl(rundir, "version")).strip()
    except PermissionError:
        return Check("version", "failed", f"cannot use ovs-vswitchd's socket in {rundir}", _AS_ROOT)
    except OvsdbError:
        return Check("version", "failed", f"ovs-vswitchd does not answer in {rundir}", _START)
    return judge_version(answer.partition("\n")[0])


def judge_version(text: str) -> Check:
    tested = ".".join(map(str, TESTED_VERSION))
    if cause := too_old(text):
        return Check("version", "failed", cause, f"install {tested} or newer")
    if (version_of(text) or (0, 0)) >= TESTED_VERSION:
        return Check("version", "ok", text)
    return Check("version", "warning", f"{text} is untested", f"install {tested} or newer")


def _check_datapath(datapath: str, offered: list[str]) -> Check:
    if datapath == "system" and not Path("/sys/module/openvswitch").exists():
        remedy = 'run `modprobe openvswitch`, or set datapath = "netdev"'
        return Check("datapath", "failed", "the kernel module is not loaded", remedy)
    if datapath not in offered:
        remedy = f"set datapath to one that it has: {', '.join(offered)}"
        return Check("datapath", "failed", f"the switch has no {datapath} datapath", remedy)
    return Check("datapath", "ok", f"{datapath} is available")


def _check_bridge(name: str, bridge: Bridge | None, datapath: str) -> Check:
    if bridge is None:
        return Check("bridge", "ok", f"the agent will make {name}; run doctor again after that")
    if bridge.datapath_type != datapath:
        found = f"{name} has the {bridge.datapath_type} datapath, not {datapath}"
        return Check("bridge", "failed", found, "leave the datapath setting out, or correct it")
    if bridge.fail_mode != "secure":
        found = f"{name} is not in secure fail mode, so it forwards unfiltered without flows"
        remedy = "start the agent at a quiet time: it sets the mode, which empties the flow tables"
        return Check("bridge", "warning", found, remedy)
    return Check("bridge", "ok", f"{name} is in secure fail mode")


async def _check_features(config: Config) -> Check:
    try:
        answer = await appctl(config.ovs_rundir, "dpif/show-dp-features", config.bridge)
    except OvsdbError as error:
        return Check("features", "failed", str(error), "ovs-vswitchd's log says why")
    return judge_features(answer)


def judge_features(listing: str) -> Check:
    if missing := [name for name in _FEATURES if f"{name}: Yes" not in listing.splitlines()]:
        remedy = "use a kernel with conntrack for Open vSwitch, or the netdev datapath"
        return Check("features", "failed", f"the datapath lacks {', '.join(missing)}", remedy)
    return Check("features", "ok", "conntrack with zones, marks and original tuples")


async def _check_openflow(config: Config, bridge: Bridge) -> Check:
    path = config.ovs_rundir / f"{config.bridge}.mgmt"
    try:
        with closing(await Connection.open(path)) as connection:
            await connection.dump_meters()
            await connection.monitor(lambda _: None)
    except PermissionError:
        return Check("openflow", "failed", f"no permission to use {path}", _AS_ROOT)
    except (OSError, ProtocolError, Rejected) as error:
        if bridge.protocols and not isinstance(error, FileNotFoundError | Rejected):
            found = f"{config.bridge} speaks only {', '.join(bridge.protocols)}"
            return Check(
                "openflow", "warning", found, "start the agent, which turns on OpenFlow 1.5"
            )
        remedy = "see ovs-vswitchd's log; an old release may need an upgrade"
        return Check("openflow", "failed", f"{path}: {error}", remedy)
    return Check("openflow", "ok", f"{config.bridge} has meters and reports changes to its flows")


def _check_mapped_bridge(physical: str, name: str, bridge: Bridge | None, datapath: str) -> Check:
    title = f"physical network {physical}"
    if bridge is None:
        remedy = f"run `ovs-vsctl add-br {name}`, and add the network's interface to it"
        return Check(title, "failed", f"bridge {name} does not exist", remedy)
    if bridge.datapath_type != datapath:
        found = f"{name} has the {bridge.datapath_type} datapath, so it cannot be patched"
        return Check(
            title, "failed", found, f"ovs-vsctl set Bridge {name} datapath_type={datapath}"
        )
    return Check(title, "ok", f"bridge {name} exists")
