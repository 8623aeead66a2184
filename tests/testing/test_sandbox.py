import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

import portwright
from portwright.testing import Endpoint, Sandbox, SandboxError, frames, wait_until

A = Endpoint("fa:16:3e:00:00:01", "192.0.2.1")
B = Endpoint("fa:16:3e:00:00:02", "192.0.2.2")
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

OWNER = """
import json, os, sys
from portwright.testing import Endpoint, Sandbox, frames

a, b = Endpoint("fa:16:3e:00:00:01", "192.0.2.1"), Endpoint("fa:16:3e:00:00:02", "192.0.2.2")
with Sandbox() as box:
    box.add_bridge()
    box.ofctl("add-flow", box.bridge, "actions=normal")
    one, other = box.add_wires(["one", "other"])
    client, server = box.add_guest("a", a.mac), box.add_guest("b", b.mac, [b.ip])
    server.serve_dhcp({a.mac: a.ip})
    server.listen(80)
    client.run("sh", "-c", "setsid sleep 600 </dev/null >/dev/null 2>&1 &")
    box.run("unshare", "--mount", "--net", "sh", "-c", "setsid sleep 600 <&- >&- 2>&- &")
    print(json.dumps({
        "uid": os.geteuid(),
        "datapath": box.datapath,
        "directory": str(box.directory),
        "lease": client.lease().address,
        "connects": client.connects(b.ip, 80, 30),
        "delivered": box.delivered(one, frames.arp(a, b)) == {other},
    }), flush=True)
    sys.stdin.read()
"""


def processes_of(directory):
    """The live processes that were started in a sandbox, or to keep it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            started_with = (process / "environ").read_bytes() + (process / "cmdline").read_bytes()
            if str(directory).encode() in started_with:
                found.append(process.name)
    return found


def start_owner(*python, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([*python, "-c", OWNER], start_new_session=True, **pipes, **options)


def unprivileged_python():
    if os.geteuid():
        return [sys.executable]
    # Root's own Python may lie where others cannot read.
    for python in (sys.executable, "/usr/bin/python3"):
        command = [*AS_NOBODY, "env", python]
        if subprocess.run([*command, "-c", "import tomllib"], capture_output=True).returncode == 0:
            return command
    pytest.fail("no Python 3.11 that an unprivileged user can run")


def test_a_sandbox_leaves_nothing_behind():
    devices = socket.if_nameindex()
    descriptors = set(Path("/proc/self/fd").iterdir())
    with Sandbox() as box:
        box.add_bridge()
        box.add_wire("wire")
        box.add_guest("guest", A.mac, [A.ip]).listen(80)
        assert processes_of(box.directory)
        assert socket.if_nameindex() == devices
    assert not processes_of(box.directory)
    assert not box.directory.exists()
    assert set(Path("/proc/self/fd").iterdir()) <= descriptors


def start_daemon(box):
    """Start a process as Neutron's agents start dnsmasq: detached, in namespaces of its own."""
    box.run("ip", "netns", "add", "qdhcp")
    detach = "setsid sleep 600 <&- >&- 2>&- & echo $!"
    return os.pidfd_open(int(box.run("ip", "netns", "exec", "qdhcp", "sh", "-c", detach).stdout))


def has_ended(pidfd, within):
    return bool(select.select([pidfd], [], [], within)[0])


def test_a_daemon_in_namespaces_of_its_own_ends_with_its_sandbox_and_no_other():
    with Sandbox() as other:
        bystander = start_daemon(other)
        with Sandbox() as box:
            daemon = start_daemon(box)
            assert not has_ended(daemon, within=0)
        assert has_ended(daemon, within=30)
        assert not has_ended(bystander, within=0)
    assert has_ended(bystander, within=30)
    os.close(daemon)
    os.close(bystander)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_everything_dies_with_a_killed_owner(kill):
    with start_owner(sys.executable) as owner:
        directory = Path(json.loads(owner.stdout.readline())["directory"])
        # The keeper, two OVS daemons, dnsmasq and two sleeps. One that is in `exec` does not show.
        wait_until(lambda: len(processes_of(directory)) == 6, "all the processes to run")
        kill(owner.pid, signal.SIGKILL)
    wait_until(lambda: not processes_of(directory), "the processes to end")
    assert not directory.exists()


def test_an_unprivileged_user_gets_real_packets():
    with tempfile.TemporaryDirectory(dir="/tmp") as library:
        Path(library).chmod(0o755)
        shutil.copytree(Path(portwright.__file__).parent, Path(library, "portwright"))
        env = {"PATH": "/usr/bin:/bin", "PYTHONPATH": library}
        with start_owner(*unprivileged_python(), env=env, cwd="/") as owner:
            seen = json.loads(owner.communicate()[0])
    assert owner.returncode == 0
    assert seen.pop("uid") != 0
    assert not Path(seen.pop("directory")).exists()
    assert seen == {"datapath": "dummy", "lease": A.ip, "connects": True, "delivered": True}


def test_sandboxes_do_not_see_each_other(hub):
    with Sandbox() as other:
        other.add_bridge()
        assert other.flows() == []
        assert hub.flows() == ["priority=0 actions=ALL"]


def test_commands_run_beside_the_switch_with_its_environment(hub):
    wire = hub.add_wire("port")
    assert wire.name in hub.run("ip", "link").stdout
    assert hub.run("ovs-vsctl", "list-br").stdout == "br-int\n"
    assert hub.run("pwd").stdout.strip() == str(Path.cwd())


def test_a_restarted_switch_has_its_ports_but_no_flows(hub):
    a, b = hub.add_wires(["a", "b"])
    hub.restart_vswitchd()
    assert hub.flows() == []
    assert hub.delivered(a, frames.arp(A, B)) == set()
    hub.ofctl("add-flow", hub.bridge, "actions=all")
    hub.settle()
    assert hub.delivered(a, frames.arp(A, B)) == {b}


def test_a_restarted_database_keeps_the_flows(hub):
    a = hub.add_wire("a")
    hub.restart_ovsdb()
    b = hub.add_wire("b")
    assert hub.delivered(a, frames.arp(A, B)) == {b}


def test_a_failing_tool_is_reported_in_its_own_words(sandbox):
    with pytest.raises(SandboxError, match="no bridge named br-none"):
        sandbox.vsctl("del-br", "br-none")
    with pytest.raises(SandboxError, match="not a valid command"):
        sandbox.appctl("no/such-command")


def test_a_missing_tool_is_named_with_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r"is not installed.*in the package \w+"), Sandbox():
        pass
