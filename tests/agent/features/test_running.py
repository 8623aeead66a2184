"""Features in the real agent: tasks, commands, switch ports, and the harm that a bad one does."""

import json

import pytest

from portwright.testing import frames, wait_until
from tests.agent.features.trial import ASK, Bans, Guard
from tests.pipeline.lab import OPEN, A, B, config, lab, state

BANNED = OPEN + 1
BAN = {"id": "x", "port_id": "a", "numbers": [BANNED, BANNED + 1]}


@pytest.fixture
def host():
    with lab(Bans, Guard, desired=state() | {"bans": [BAN]}) as running:
        yield running


def reports(host):
    return json.dumps(host.agent.status())


def assert_working(host):
    assert host.reached("a", "b") == {"b"}
    assert host.reached("a", "b", BANNED) == host.reached("c", "b", BANNED + 1) == set()
    assert host.reached("c", "b", BANNED) == {"b"}


def test_status_metrics_and_commands_stand_beside_the_cores(host):
    assert_working(host)
    assert "bans: 1 bans" in host.agent.cli("status").stdout
    assert "bans" in host.agent.cli("--help").stdout
    scrape = host.box.run(
        "curl", "-s", "--unix-socket", host.box.env["PORTWRIGHT_SOCKET"], "http://agent/metrics"
    )
    assert "portwright_bans_count 1.0" in scrape.stdout
    assert host.agent.cli("bans", "echo", "hello").stdout == "hello for 5 ports\n"
    assert host.agent.cli("bans", "echo").returncode == 2
    assert "on purpose" in host.agent.cli("bans", "echo", "raise").stderr
    assert "equal" in host.agent.cli("verify", "--json").stdout


def test_a_task_receives_and_sends_packets(host):
    host.wires["a"].send(frames.udp(A, B, ASK))
    assert host.wires["a"].receive(10).endswith(b"from the task")


def test_a_hook_that_raises_or_hangs_keeps_its_last_good_flows(host):
    for way, cause in (("raise", "on purpose"), ("spin", "did not return"), ("sleep", "did not")):
        host.apply(state(a={"name": way}))
        [warning] = host.agent.port("a")["warnings"]
        assert cause in warning
        assert_working(host)


def test_a_filter_that_fails_closes_only_that_port(host):
    host.apply(state(a={"name": "guard raise"}))
    assert "feature guard failed" in host.agent.port("a")["error"]
    assert (host.reached("a", "b"), host.reached("c", "b")) == (set(), {"b"})


def test_a_function_that_hangs_is_quarantined_for_its_port(host):
    host.apply(state(a={"name": "function spin"}))
    assert "did not return" in host.quarantined()["banning", "port a"]
    assert (host.reached("c", "b", BANNED + 1), host.reached("c", "b")) == (set(), {"b"})


@pytest.mark.parametrize("way", ["raise", "sleep", "exit"])
def test_a_task_that_fails_is_started_again_and_changes_no_flow(host, way):
    host.apply(state(tap={"name": f"task {way}"}))
    wait_until(lambda: "its task failed" in reports(host), "the task to fail")
    assert_working(host)
    host.apply(state())

    def answers():
        host.wires["a"].send(frames.udp(A, B, ASK))
        return host.wires["a"].receive(0.2)

    wait_until(answers, "the task to answer again")


def test_a_task_that_a_feature_starts_is_watched_too(host):
    host.apply(state(a={"name": "child spin"}))
    host.wires["a"].send(frames.udp(A, B, ASK))
    wait_until(lambda: "_answer did not return" in reports(host), "the task to fail")
    assert_working(host)


def test_a_task_that_floods_holds_up_no_change(host):
    host.apply(state(tap={"name": "task flood"}))
    host.apply({"bans": [BAN | {"numbers": [OPEN]}]})
    assert (host.reached("a", "c"), host.reached("a", "c", BANNED)) == (set(), {"c"})


def test_explain_says_in_its_first_line_that_a_feature_drops_the_packet(host):
    def first_line(number):
        question = "--direction", "egress", "--protocol", "udp", "--remote", B.ip, "--port", number
        return host.agent.cli("explain", "a", *question).stdout.splitlines()[0]

    assert "drops it" in first_line(BANNED)
    assert "drops it" not in first_line(OPEN)


def test_the_objects_of_a_feature_that_is_not_loaded_are_kept(host):
    host.restart(config([]))
    assert host.reached("a", "b", BANNED) == {"b"}
    (warning,) = host.agent.apply({"bans": [BAN]})["warnings"]
    assert "x has no effect, since its feature is off" in warning
    host.restart(config(["bans", "guard"]))
    assert_working(host)


def test_switch_ports_are_made_repaired_and_removed(host):
    box = host.box

    def ports(bridge):
        return box.vsctl("list-ports", bridge).split()

    def tag():
        return box.vsctl("--if-exists", "get", "Port", "from-x", "tag").strip()

    host.apply({"bans": [BAN | {"peer": "br-far"}]})
    wait_until(lambda: "waits for bridge br-far" in reports(host), "the warning")
    box.vsctl("add-br", "br-far", "--", "set", "Bridge", "br-far", f"datapath_type={box.datapath}")
    wait_until(lambda: tag() == "7", "the far end")
    assert "to-x" in ports(box.bridge)
    assert host.agent.status()["repairs"]["count"] == 0

    for edit in (("del-port", "from-x"), ("set", "Port", "from-x", "tag=8")):
        box.vsctl(*edit)
        wait_until(lambda: tag() == "7", "the repair")
    assert host.agent.status()["repairs"]["count"] == 2

    host.restart(config([]))
    wait_until(lambda: not ports("br-far") and "to-x" not in ports(box.bridge), "the removal")
