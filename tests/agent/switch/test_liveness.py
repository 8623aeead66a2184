"""A daemon of Open vSwitch that hangs, with the agent idle."""

import os
import signal
import socket
import struct
import sys
import time
from pathlib import Path

import pytest

from portwright.testing import wait_until

PORTWRIGHT = Path(sys.executable).parent / "portwright"


def database_pid(sandbox):
    with sandbox.socket(socket.AF_UNIX, socket.SOCK_STREAM) as client:
        client.connect(str(sandbox.rundir / "db.sock"))
        return struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


@pytest.mark.slow
@pytest.mark.parametrize("key", ["connected", "database"])
def test_it_shows_in_the_status_until_it_answers_again(sandbox, key):
    def switch():
        return agent.status()["switch"]

    agent, began = sandbox.start_agent(), time.time()
    pid = sandbox.switch_pid if key == "connected" else database_pid(sandbox)
    assert switch()[key]
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: not switch()[key], "the agent to notice")
        assert switch()["since"] > began
        assert "does not answer, since" in sandbox.run(PORTWRIGHT, "status").stdout
    finally:
        os.kill(pid, signal.SIGCONT)
    wait_until(lambda: switch()[key], "the daemon to be back")
