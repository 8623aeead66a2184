"""The real agent as a process in a sandbox, driven through its control API or its command line."""

import http.client
import json
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from portwright.testing.namespace import Argument, Namespace
from portwright.testing.tools import PATIENCE, SandboxError, wait_until

_COMMAND = (sys.executable, "-m", "portwright")
_REQUEST_TIMEOUT = 5 * PATIENCE


class AgentError(SandboxError):
    """The agent refused a request. `body` is its answer, with `error` and perhaps `problems`."""

    def __init__(self, status: int, body: Any) -> None:
        super().__init__(f"the agent answered {status}: {body}")
        self.status = status
        self.body = body


class Agent:
    """A `portwright agent` process. Made by `Sandbox.start_agent`."""

    def __init__(
        self, namespace: Namespace, flags: Sequence[Argument], control: str, log: Path
    ) -> None:
        self.flags = list(flags)
        """The arguments of the next `start`."""
        self._namespace = namespace
        self._control = control
        self._log = log

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log(self) -> str:
        """All that the agent has printed, over all its starts."""
        return self._log.read_text(errors="replace")

    def start(self) -> None:
        """Start the process, on the state that it had, and wait until it answers."""
        self._process = self._namespace.spawn(*_COMMAND, "agent", *self.flags, log=self._log)
        wait_until(self._answers, "the agent to answer")

    def stop(self) -> int:
        """End the agent with SIGTERM, and return its exit status."""
        self._process.terminate()
        return self._process.wait(PATIENCE)

    def kill(self) -> None:
        """End the agent with SIGKILL."""
        self._process.kill()
        self._process.wait(PATIENCE)

    def cli(self, *arguments: Argument) -> subprocess.CompletedProcess[str]:
        """Run a `portwright` command against this agent, whatever its exit status."""
        return self._namespace.run(*_COMMAND, *arguments, check=False, timeout=_REQUEST_TIMEOUT)

    def request(self, method: str, path: str, body: Any = None) -> Any:
        """Call the control API. `body` is sent as JSON, or as it is if it is bytes."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection = http.client.HTTPConnection("portwright")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(_REQUEST_TIMEOUT)
            connection.sock.connect(self._control)
            connection.request(method, path, body, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                text = response.read().decode()
        is_json = response.headers.get_content_type() == "application/json"
        answer = json.loads(text) if is_json else text
        if response.status >= http.client.BAD_REQUEST:
            raise AgentError(response.status, answer)
        return answer

    def apply(self, state: Mapping[str, Any] | Path, prune: bool = False, wait: bool = True) -> Any:
        """Apply a state, or a state file. With `wait`, return once it is in the switch."""
        if isinstance(state, Path):
            import yaml

            # YAML reads a bare timestamp as a datetime, which JSON lacks.
            state = json.loads(json.dumps(yaml.safe_load(state.read_bytes()), default=str))
        return self.request("POST", f"/v1/apply{_query(prune=prune, wait=wait)}", state)

    def delete(self, kind: str, *ids: str, wait: bool = True) -> Any:
        """Remove objects of a kind, named as in a state file: `ports`, `networks`, ..."""
        return self.request("POST", f"/v1/delete{_query(wait=wait)}", {"kind": kind, "ids": ids})

    def wait(self) -> None:
        """Return once all that the agent knows of is in the switch."""
        self.request("POST", "/v1/wait")

    def status(self) -> dict[str, Any]:
        """What `portwright status --json` prints."""
        return dict(self.request("GET", "/v1/status"))

    def port(self, port_id: str) -> dict[str, Any] | None:
        """One port's entry in the status, if it has one."""
        return next((port for port in self.status()["ports"] if port["id"] == port_id), None)

    def wait_for(self, port_id: str, phase: str, timeout: float = PATIENCE) -> dict[str, Any]:
        """Wait until a port is in a phase, and return its status."""

        def reached() -> dict[str, Any] | None:
            port = self.port(port_id)
            return port if port and port["phase"] == phase else None

        try:
            return wait_until(reached, f"port {port_id!r} to be {phase}", timeout)
        except SandboxError as error:
            raise SandboxError(f"{error}; it is {self.port(port_id)}\n{self.log}") from None

    def _answers(self) -> bool:
        if (status := self._process.poll()) is not None:
            raise SandboxError(f"the agent exited with {status}:\n{self.log}")
        try:
            self.status()
        except (FileNotFoundError, ConnectionError):
            return False
        return True


def _query(**switches: bool) -> str:
    query = "&".join(f"{name}=1" for name, on in switches.items() if on)
    return query and f"?{query}"
