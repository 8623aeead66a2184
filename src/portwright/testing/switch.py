"""The two Open vSwitch daemons of a sandbox, and the ways of talking to them."""

import itertools
import json
import socket
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from portwright.testing.namespace import Argument, Namespace
from portwright.testing.tools import PATIENCE, SandboxError, execute, find, wait_until


class SwitchDaemons:
    """The two daemons of a sandbox's switch.

    `ovsdb-server` and `ovs-vswitchd`, with all their files in `rundir`.
    """

    def __init__(
        self, namespace: Namespace, rundir: Path, datapath: str, env: Mapping[str, str]
    ) -> None:
        self._namespace = namespace
        self._rundir = rundir
        self.datapath = datapath
        self._env = env
        self._daemons: dict[str, subprocess.Popen[Any]] = {}
        self._control: socket.socket | None = None
        self._control_lock = threading.Lock()
        self._restarts = itertools.count(1)

    @property
    def pid(self) -> int:
        """That of `ovs-vswitchd`, also if a script such as `ovs-ctl` has started another."""
        if self.is_running or not (control := _connect(self._rundir / "ovs-vswitchd.ctl")):
            return self._daemons["ovs-vswitchd"].pid
        with control:
            return control.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)

    @property
    def is_running(self) -> bool:
        return self._daemons["ovs-vswitchd"].poll() is None

    @property
    def in_kernel(self) -> bool:
        return self.datapath == "system"

    def start(self) -> None:
        self._rundir.mkdir()
        execute([find("ovsdb-tool"), "create", str(self._rundir / "conf.db")], self._env)
        self._start("ovsdb-server")
        self.vsctl("--no-wait", "init")
        self._start("ovs-vswitchd")

    def kill(self, daemon: str) -> None:
        self._daemons[daemon].kill()
        self._daemons[daemon].wait(PATIENCE)
        self.close()

    def restart(self, daemon: str) -> None:
        self.kill(daemon)
        self._start(daemon)
        # ovs-vsctl returns once the switch has applied a change, and so all that came before it.
        self.vsctl("set", "Open_vSwitch", ".", f"external_ids:restarts={next(self._restarts)}")

    def close(self) -> None:
        with self._control_lock:
            if self._control:
                self._control.close()
            self._control = None

    def vsctl(self, *arguments: Argument) -> str:
        database = f"--db=unix:{self._rundir}/db.sock"
        command = [find("ovs-vsctl"), database, "-vsyslog:off", *map(str, arguments)]
        return execute(command, self._env).stdout.strip()

    def ofctl(self, *arguments: Argument, input: str | None = None) -> str:
        command = [find("ovs-ofctl"), "-O", "OpenFlow15", *map(str, arguments)]
        return execute(command, self._env, input=input).stdout.rstrip()

    def appctl(self, command: str, *arguments: Argument) -> str:
        # Probes make thousands of these calls: a kept connection is 50 times faster than a process.
        request = {"id": 0, "method": command, "params": list(map(str, arguments))}
        with self._control_lock:
            self._control = self._control or _connect(self._rundir / "ovs-vswitchd.ctl")
            if not self._control:
                raise SandboxError("ovs-vswitchd is not running")
            self._control.sendall(json.dumps(request).encode())
            reply = _read_reply(self._control)
        if reply.get("error"):
            raise SandboxError(f"ovs-appctl {command}: {reply['error'].strip()}")
        return str(reply["result"] or "").rstrip()

    def _start(self, daemon: str) -> None:
        door = control = self._rundir / f"{daemon}.ctl"
        if daemon == "ovsdb-server":
            door = self._rundir / "db.sock"
            arguments = [str(self._rundir / "conf.db"), f"--remote=punix:{door}"]
        else:
            dummy = ["--enable-dummy"] if self.datapath == "dummy" else []
            userspace = [] if self.in_kernel else ["--disable-system"]
            arguments = [f"unix:{self._rundir}/db.sock", *userspace, *dummy]
        log = self._rundir / f"{daemon}.log"
        process = self._daemons[daemon] = self._namespace.spawn(
            daemon, *arguments, f"--unixctl={control}", "-vsyslog:off", log=log
        )

        def listening() -> socket.socket | None:
            if process.poll() is not None:
                raise SandboxError(f"{daemon} did not start:\n{log.read_text()}")
            return _connect(door)

        wait_until(listening, f"{daemon} to start").close()


def _connect(path: Path) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(str(path)):
        connection.close()
        return None
    connection.settimeout(PATIENCE)
    return connection


def _read_reply(connection: socket.socket) -> dict[str, Any]:
    received = bytearray()
    while chunk := connection.recv(1 << 20):
        received += chunk
        if chunk.endswith(b"}"):
            try:
                return dict(json.loads(received))
            except ValueError:
                continue  # the brace was inside a string
    raise SandboxError("ovs-vswitchd closed its control connection")
