"""What the agent says and counts when something beside it fails."""

import socket
import sys

from portwright.testing import wait_until
from tests.agent.test_service import scrape


def test_a_librarys_error_counts_too(sandbox, agent):
    assert scrape(agent)["portwright_errors_total",] == 0
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(sandbox.env["PORTWRIGHT_SOCKET"])
        # The HTTP server logs this under its own name.
        client.sendall(b"GET /v1/status HTTP/1.1\r\nContent-Length: many\r\n\r\n")
        wait_until(lambda: scrape(agent)["portwright_errors_total",] == 1, "the error to count")


def test_a_forbidden_bridge_is_not_blamed_on_a_stopped_switch(sandbox):
    sandbox.start_agent().stop()
    (path := sandbox.rundir / "br-int.mgmt").chmod(0)
    code = "import portwright.agent.main as m, portwright.cli as c; m._BRIDGE_TIMEOUT = 1; c.main()"
    unprivileged = ("setpriv", "--bounding-set=-all", "--inh-caps=-all", sys.executable)
    refused = sandbox.run(*unprivileged, "-c", code, "agent", check=False)
    assert refused.returncode == 1
    assert f"no permission to use {path}" in refused.stderr
