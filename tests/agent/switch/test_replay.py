"""Open vSwitch's daemons die, hang and come back."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from portwright.testing import AgentError, frames, wait_until
from tests.support.faults import (
    assert_serves,
    contents,
    frozen,
    intrusion,
    serving,
    serving_host,
    undisturbed,
    untouched,
    wait_until_equal,
    zone_limits,
)
from tests.support.states import B, C, D, R, allow, deny, group, many_rules, port, state


def test_a_restarted_switch_gets_all_that_it_had_and_is_closed_meanwhile(sandbox):
    """LP 1805808."""
    host = serving_host(sandbox, config='extensions = ["log"]')
    crowd = [f"p{number}" for number in range(8)]  # More than one group floods to these.
    sandbox.add_wires(crowd)
    host.change(*(port(id_, number=number) for number, id_ in enumerate(crowd, 10)))
    before = contents(sandbox)
    assert all(before)
    wait_until(lambda: len(zone_limits(sandbox)) == 12, "each port's limit")
    limits = zone_limits(sandbox)
    with sandbox.stream(host.wires["c"], host.wires["b"], intrusion) as denied:
        sandbox.restart_vswitchd()
        wait_until_equal(host.agent)
        denied.wait()
    assert denied.arrived == 0
    assert contents(sandbox) == before
    assert sandbox.ofctl("get-frags", sandbox.bridge) == "nx-match"
    wait_until(lambda: zone_limits(sandbox) == limits, "the limits to return")
    assert_serves(host)


def test_a_replay_sends_provider_rules_first_and_is_not_held_to_the_rate(sandbox):
    host = serving_host(sandbox)
    host.change(*serving(allow("egress", "udp", 53), *many_rules(5000)))
    host.agent.stop()
    host.agent.flags += ["--deferred-rate", "1"]
    host.agent.start()
    seen = len(host.agent.log)
    sandbox.restart_vswitchd()
    wait_until_equal(host.agent)
    log = host.agent.log[seen:]
    assert log.index("port b is provider") < log.index("port b is complete")
    ages = [
        (float(line.split("duration=")[1].partition("s")[0]), line)
        for line in sandbox.ofctl("dump-flows", sandbox.bridge).splitlines()
        if "duration=" in line
    ]
    opened = max(age for age, line in ages if "in_port=" in line)
    assert opened > max(age for age, line in ages if "tp_dst=14999" in line)
    assert host.send("b", frames.udp(B, R, 53)) == {"router"}


def test_a_switch_that_dies_with_a_bundle_half_read_gets_it_again(sandbox):
    host = serving_host(sandbox)
    host.change(group("servers", allow("ingress", "tcp"), deny("ingress", "tcp", 22)))
    os.kill(sandbox.switch_pid, signal.SIGSTOP)
    # This takes away a deny and an allow, so all of it is one bundle, larger than the socket holds.
    host.agent.apply(state(group("servers", *many_rules(5000))), wait=False)
    wait_until(lambda: host.agent.status()["flows"] > 5000, "the bundle to be under way")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(host.agent.wait)
        sandbox.restart_vswitchd()
        waiting.result()
    assert sum("tp_dst=1" in flow for flow in sandbox.flows()) >= 5000
    wait_until_equal(host.agent)
    assert host.send("c", frames.tcp(C, B, 14_999)) == {"b"}


def test_a_restarted_database_disturbs_nothing_and_is_watched_again(sandbox):
    host = serving_host(sandbox)
    with undisturbed(host):
        with untouched(sandbox):
            sandbox.restart_ovsdb()
            wait_until(lambda: "database again" in host.agent.log, "the agent to reconnect")
        sandbox.kill_ovsdb()
        wait_until(lambda: not host.agent.status()["switch"]["database"], "the loss to show")
        # Without its database, ovs-vswitchd itself takes no flows.
        host.agent.apply(state(port("d", "clients")), wait=False)
        with frozen(host.agent.pid):
            sandbox.restart_ovsdb()
            host.wires["d"].unplug()
            new = sandbox.add_wire("d")
        wait_until(lambda: host.agent.port("d")["device"] == new.name, "the new device")
        wait_until_equal(host.agent)
    assert sandbox.delivered(new, frames.udp(D, B, 5000)) == {host.wires["b"]}


def test_the_database_may_die_while_the_agent_waits_for_the_switch(sandbox):
    host = serving_host(sandbox)
    before, asked = contents(sandbox), sandbox.vsctl("get", "Open_vSwitch", ".", "next_cfg")
    sandbox.kill_vswitchd()
    wait_until(lambda: sandbox.vsctl("get", "Open_vSwitch", ".", "next_cfg") != asked, "its wait")
    assert {entry["phase"] for entry in host.agent.status()["ports"]} == {"waiting"}
    sandbox.kill_ovsdb()
    with ThreadPoolExecutor() as threads:  # Each returns only when the other is back.
        database = threads.submit(sandbox.restart_ovsdb)
        wait_until(lambda: "database again" in host.agent.log, "the database")
        sandbox.restart_vswitchd()
        database.result()
    wait_until_equal(host.agent)
    assert contents(sandbox) == before
    assert_serves(host)


@pytest.mark.slow
def test_a_hung_switch_is_reported_and_gets_the_change_when_it_wakes(sandbox):
    host = serving_host(sandbox)
    with frozen(sandbox.switch_pid):
        with pytest.raises(AgentError, match="stored, but Open vSwitch does not answer"):
            host.agent.apply(state(*serving(*many_rules(1))))
        assert not host.agent.status()["switch"]["connected"]
    wait_until_equal(host.agent)
    assert host.agent.status()["switch"]["connected"]
    assert host.send("c", frames.tcp(C, B, 10_000)) == {"b"}


def test_a_deleted_bridge_is_made_again(sandbox):
    host = serving_host(sandbox)
    sandbox.vsctl("del-br", sandbox.bridge)
    wait_until(lambda: sandbox.vsctl("list-br") == sandbox.bridge, "the bridge")
    sandbox.plug(*host.wires.values())
    host.settle()
    wait_until_equal(host.agent)
    assert sandbox.vsctl("get-fail-mode", sandbox.bridge) == "secure"
    assert_serves(host)


def test_an_agent_whose_bridge_was_taken_while_the_database_was_away_stops(sandbox):
    host = serving_host(sandbox)
    own = "--socket", sandbox.directory / "other.sock", "--state-dir", sandbox.directory / "other"
    with frozen(host.agent.pid):
        sandbox.restart_ovsdb()
        sandbox.spawn(sys.executable, "-m", "portwright", "agent", *own)
        wait_until(own[1].exists, "the other agent")
    wait_until(lambda: "another Portwright agent already runs" in host.agent.log, "its message")
    wait_until(lambda: not (sandbox.directory / "agent.sock").exists(), "its end")
