"""Anonymous network namespaces, and the processes and sockets in them.

The calling process never changes namespace: the keeper makes sockets for it, and `nsenter` starts
its commands. Namespaces have no names, so they cannot outlive the keeper and what it hands out.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from portwright.testing.tools import PATIENCE, SandboxError, execute, find

Argument = str | int | Path


class Keeper:
    """The owner's handle on the keeper process."""

    def __init__(self, directory: Path, env: Mapping[str, str], *, rootless: bool) -> None:
        self.directory = directory
        self.env = env
        self.rootless = rootless
        self.children: list[subprocess.Popen[Any]] = []
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        script = Path(__file__).with_name("keeper.py")
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", script, directory, "rootless" if rootless else "root"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                # A signal to the owner's process group must leave it alive to clear up.
                start_new_session=True,
            )
        self.pid = self._process.pid

    def home(self) -> "Namespace":
        """The namespace that the keeper was started with."""
        try:
            return Namespace(self, self.ask("home")[0])
        except SandboxError as error:
            need = (
                "unprivileged user namespaces; enable them, or run as root"
                if self.rootless
                else "CAP_SYS_ADMIN and CAP_NET_ADMIN; a container must be privileged"
            )
            raise SandboxError(f"cannot make namespaces ({error}): this needs {need}") from None

    def new_namespace(self) -> "Namespace":
        return Namespace(self, self.ask("network")[0])

    def ask(self, *request: object) -> tuple[int, list[int]]:
        """Send a request; return the keeper's number and the descriptors that came with it."""
        with self._lock:
            self._channel.send(json.dumps(request).encode())
            reply, descriptors, _, _ = socket.recv_fds(self._channel, 4096, 1)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        answer = json.loads(reply) if reply else "the sandbox's keeper has died"
        if isinstance(answer, str):
            raise SandboxError(answer)
        return answer, descriptors

    def close(self) -> None:
        """End every process of the sandbox."""
        for child in self.children:
            child.kill()
        self._channel.shutdown(socket.SHUT_RDWR)
        self._channel.close()
        for process in (self._process, *self.children):
            process.wait(PATIENCE)


class Namespace:
    """One network namespace of a sandbox."""

    def __init__(self, keeper: Keeper, descriptor: int) -> None:
        self._keeper = keeper
        self._descriptor = descriptor
        self.path = f"/proc/{keeper.pid}/fd/{descriptor}"

    def run(
        self,
        *command: Argument,
        input: str | None = None,
        check: bool = True,
        timeout: float = PATIENCE,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command here to its end, capturing its output as text."""
        words = self._entering(command)
        return execute(words, self._keeper.env, input=input, check=check, timeout=timeout)

    def spawn(
        self, *command: Argument, log: Path | None = None, **options: Any
    ) -> subprocess.Popen[Any]:
        """Start a command here. Its output is added to `log`; `options` are those of `Popen`."""
        env = {**os.environ, **self._keeper.env, **options.pop("env", {})}
        with (log or self._keeper.directory / "spawned.log").open("ab") as output:
            options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **options}
            child = subprocess.Popen(self._entering(command), env=env, **options)
        self._keeper.children.append(child)
        return child

    def ip(self, commands: Iterable[str]) -> None:
        """Run many `ip` commands in one process."""
        self.run("ip", "-batch", "-", input="".join(f"{line}\n" for line in commands))

    def sysctl(self, settings: Mapping[str, int]) -> None:
        """Write settings, named by their paths under /proc/sys/net."""
        self._keeper.ask("sysctl", self._descriptor, settings)

    def socket(self, family: int, type: int, protocol: int = 0) -> socket.socket:
        """A socket of this namespace, for use in the calling process."""
        _, (descriptor,) = self._keeper.ask("socket", self._descriptor, family, type, protocol)
        return socket.socket(family, type, protocol, descriptor)

    def _entering(self, command: tuple[Argument, ...]) -> list[str]:
        program, *arguments = map(str, command)
        user = ["--user", "--preserve-credentials"] if self._keeper.rootless else []
        # Entering a mount namespace moves to its root, so the directory has to be named.
        here = Path.cwd() if os.access(".", os.X_OK) else self._keeper.directory
        place = [f"--target={self._keeper.pid}", "--mount", f"--net={self.path}", f"--wd={here}"]
        return [find("nsenter"), *user, *place, find(program), *arguments]
