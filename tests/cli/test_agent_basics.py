"""The agent's life as a user meets it: starting it, feeding it files, and getting things wrong."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from portwright.testing import AgentError, frames
from tests.support.states import A, B

GOOD = """\
networks:
  - {id: net}
security_groups:
  - id: web
    security_group_rules:
      - {direction: egress}
      - {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}
ports:
  - {id: a, network_id: net, mac_address: "fa:16:3e:00:00:01", security_groups: [web],
     fixed_ips: [{ip_address: 10.0.0.1}]}
  - {id: b, network_id: net, mac_address: "fa:16:3e:00:00:02", security_groups: [web],
     fixed_ips: [{ip_address: 10.0.0.2}]}
"""
# Each begins with a valid object, which must not be stored either.
EXTRA = "ports:\n  - {id: c, network_id: net, mac_address: 'fa:16:3e:00:00:03'}\n"
BAD = {
    "malformed": (EXTRA + "networks: [", ["bad.yaml:"]),
    "unknown key": (
        EXTRA + "security_groups:\n  - id: web\n    security_group_rules:\n"
        "      - {direction: ingress, remote_ip_prefx: 10.0.0.0/8}\n",
        ["bad.yaml:6", "'web'", "remote_ip_prefx", "did you mean 'remote_ip_prefix'"],
    ),
    "dangling reference": (
        EXTRA + "  - {id: d, network_id: nowhere, mac_address: 'fa:16:3e:00:00:04'}\n",
        ["bad.yaml:3", "'d'", "network_id", "nowhere"],
    ),
    "duplicate id": (
        EXTRA + "  - {id: c, network_id: net, mac_address: 'fa:16:3e:00:00:04'}\n",
        ["bad.yaml:3", "'c'", "id", "bad.yaml:2"],
    ),
}


def portwright(*arguments, **env):
    command = [sys.executable, "-m", "portwright", *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=120
    )


def nowhere(folder):
    return {
        "OVS_RUNDIR": str(folder),
        "PORTWRIGHT_SOCKET": str(folder / "agent.sock"),
        "PORTWRIGHT_STATE_DIR": str(folder / "state"),
    }


def ids(agent):
    return [port["id"] for port in json.loads(agent.cli("status", "--json").stdout)["ports"]]


@pytest.fixture
def applied(sandbox, agent):
    (sandbox.directory / "good.yaml").write_text(GOOD)
    result = agent.cli("apply", sandbox.directory / "good.yaml", "--wait")
    assert (result.returncode, result.stderr) == (0, "")
    return agent


def test_applied_ports_wait_for_their_devices_and_then_carry_what_is_allowed(sandbox, applied):
    assert [(p["phase"], p["ofport"]) for p in applied.status()["ports"]] == [("waiting", None)] * 2
    a, b = sandbox.add_wires("ab")

    assert applied.wait_for("a", "complete")["ofport"] == a.ofport
    applied.wait_for("b", "complete")
    assert sandbox.delivered(a, frames.tcp(A, B, 80)) == {b}
    assert not sandbox.delivered(a, frames.tcp(A, B, 81))

    assert applied.cli("delete", "port", "b", "--wait").returncode == 0
    sandbox.settle()
    assert not sandbox.delivered(a, frames.tcp(A, B, 80))
    assert applied.status()["unknown_devices"] == ["b"]


def test_a_bad_file_is_refused_whole_and_names_its_place(sandbox, applied):
    flows, path = sandbox.flows(), sandbox.directory / "bad.yaml"
    for text, words in BAD.values():
        path.write_text(text)
        result = applied.cli("apply", path, "--wait")
        assert result.returncode == 2
        assert [word for word in words if word not in result.stderr] == [], result.stderr

    applied.stop()
    applied.start()
    assert (ids(applied), sandbox.flows()) == (["a", "b"], flows)


def test_apply_adds_and_prune_removes_all_others(sandbox, applied):
    path = sandbox.directory / "more.yaml"
    path.write_text(EXTRA)
    assert applied.cli("apply", path).returncode == 0
    assert ids(applied) == ["a", "b", "c"]

    refused = applied.cli("apply", path, "--prune")
    assert (refused.returncode, "net" in refused.stderr) == (2, True)
    path.write_text(EXTRA + "networks: [{id: net}]")
    assert applied.cli("apply", path, "--prune").returncode == 0
    assert ids(applied) == ["c"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("security-group", "web"), "port '"),
        (("network", "net"), "port '"),
        (("port", "a", "nobody"), "nobody"),
        (("router", "a"), "the kinds are"),
    ],
)
def test_delete_refuses_what_is_in_use_or_unknown(applied, arguments, words):
    result = applied.cli("delete", *arguments)

    assert (result.returncode, words in result.stderr) == (2, True), result.stderr
    assert ids(applied) == ["a", "b"]


def test_only_the_owner_can_use_the_socket_or_read_the_store(sandbox, agent):
    modes = {
        name: stat.S_IMODE(os.lstat(sandbox.env[name]).st_mode)
        for name in ("PORTWRIGHT_SOCKET", "PORTWRIGHT_STATE_DIR")
    }

    assert modes == {"PORTWRIGHT_SOCKET": 0o600, "PORTWRIGHT_STATE_DIR": 0o700}


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("/v1/apply", b"{", 400),
        ("/v1/apply?prune=yes", b"{}", 400),
        ("/v1/delete", b'{"kind": "ports"}', 400),
        ("/v1/explain", b"[]", 400),
        ("/v1/nothing", b"", 404),
    ],
)
def test_a_bad_request_gets_an_error_in_json(agent, route, body, status):
    with pytest.raises(AgentError) as refusal:
        agent.request("POST", route, body)

    assert (refusal.value.status, bool(refusal.value.body["error"])) == (status, True)


def test_the_agent_adopts_a_bridge_and_closes_it(sandbox):
    sandbox.vsctl(
        "add-br",
        "br-int",
        "--",
        "set",
        "Bridge",
        "br-int",
        f"datapath_type={sandbox.datapath}",
        "protocols=OpenFlow13",
    )
    a, b = sandbox.add_wires([None, None])
    assert sandbox.delivered(a, frames.arp(A, B)) == {b}

    sandbox.start_agent()
    sandbox.settle()
    assert sandbox.vsctl("get-fail-mode", "br-int") == "secure"
    assert not sandbox.delivered(a, frames.arp(A, B))


@pytest.mark.parametrize("command", [["status"], ["pipeline"], ["delete", "port", "a"]])
def test_with_no_agent_a_command_says_how_to_start_one(tmp_path, command):
    result = portwright(*command, **nowhere(tmp_path))

    assert result.returncode == 1
    assert "no agent answers" in result.stderr
    assert "`portwright agent`" in result.stderr


def test_with_no_switch_the_agent_says_how_to_start_one(tmp_path):
    result = portwright("agent", **nowhere(tmp_path))

    assert result.returncode == 1
    assert f"does not answer at {tmp_path}/db.sock" in result.stderr
    assert "systemctl start openvswitch-switch" in result.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("brige = 'x'", "unknown setting 'brige'; did you mean 'bridge'?"),
        ("[provider]\nmax_flows = -1", "provider.max_flows"),
        ("bridge = 'br/int'", "1 to 15 characters"),
        ("bridge = ", "not valid TOML"),
        ("[uplinks]\nlocal_ip = 'me'", "an IP address, not 'me'"),
    ],
)
def test_bad_settings_are_named_with_their_file(tmp_path, text, words):
    (tmp_path / "agent.toml").write_text(text)
    result = portwright("agent", "--config", tmp_path / "agent.toml", **nowhere(tmp_path))

    assert result.returncode == 2
    assert "agent.toml" in result.stderr
    assert words in result.stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_to_a_full_disk_fails_in_one_line(tmp_path, unbuffered):
    (tmp_path / "good.yaml").write_text(GOOD)
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(
            [sys.executable, "-m", "portwright", "check", tmp_path / "good.yaml"],
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            timeout=120,
        )
    assert result.returncode == 1
    assert result.stderr == "portwright: [Errno 28] No space left on device\n"
