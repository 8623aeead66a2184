"""The agent stops, is killed and starts again, while the switch carries traffic."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from portwright.pipeline.registers import PORT_POOL
from portwright.testing import frames, wait_until
from tests.support import driven_agent
from tests.support.faults import (
    assert_serves,
    reply,
    request,
    serving,
    serving_host,
    undisturbed,
    untouched,
    verdict,
)
from tests.support.host import Host
from tests.support.states import A, B, C, D, R, allow, group, many_rules, network, port, state
from tests.support.underlay import PEER, add_underlay, tunnelled, untunnelled


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_restart_on_an_unchanged_state_changes_no_flow_and_loses_no_packet(sandbox, end):
    host = serving_host(sandbox)
    with undisturbed(host), untouched(sandbox):
        getattr(host.agent, end)()
        host.agent.start()
        host.agent.wait()
    assert host.agent.log.count("after 0 changes") == 1
    assert {entry["phase"] for entry in host.agent.status()["ports"]} == {"complete"}


def test_a_kill_before_the_store_has_the_numbers_keeps_them_and_the_connections(sandbox):
    host = Host(sandbox, plug=False)
    host.load(*serving())
    # A reader does not hold the agent up, but this writer keeps it from the store.
    with closing(sqlite3.connect(sandbox.directory / "state/state.sqlite")) as store:
        store.execute("BEGIN IMMEDIATE")
        for id_ in "cba":
            host.wires[id_].plug()
            host.agent.wait_for(id_, "complete")
        assert host.send("a", request()) == {"b"}
        host.agent.kill()
        assert (PORT_POOL,) not in store.execute("SELECT pool FROM allotments").fetchall()
    with untouched(sandbox):
        host.agent.start()
        host.agent.wait()
    assert host.send("b", reply()) == {"a"}


def test_loading_in_another_order_never_gives_one_group_the_rule_of_another(sandbox):
    """LP 1934917."""
    host = Host(sandbox)
    for_g, for_h = (
        allow("ingress", "tcp", number, remote_group_id=remote)
        for number, remote in ((22, "g"), (80, "h"))
    )
    objects = [
        *(group(id_, allow("egress")) for id_ in "gh"),
        *(group("ssh", for_g), group("web", for_h)),
        *(port("a", "g"), port("c", "h"), port("b", "ssh", "web")),
    ]
    host.load(*objects)
    a, b = host.wires["a"], host.wires["b"]
    with (
        sandbox.stream(a, b, lambda data: frames.tcp(A, B, 22, payload=data)) as allowed,
        sandbox.stream(a, b, lambda data: frames.tcp(A, B, 80, payload=data)) as denied,
        untouched(sandbox),
    ):
        host.agent.stop()
        with closing(sqlite3.connect(sandbox.directory / "state/state.sqlite")) as store, store:
            store.execute("UPDATE objects SET rowid = -rowid")
        host.agent.start()
        host.agent.apply(state(*reversed(objects)))
    assert (allowed.lost, denied.arrived) == ([], 0)
    assert host.send("c", frames.tcp(C, B, 80)) == {"b"}


def test_toggling_another_rule_neither_cuts_nor_opens_anything(sandbox):
    """LP 1708731."""
    host = serving_host(sandbox)
    with undisturbed(host):
        for turn in range(100):
            host.agent.apply(state(*serving(*many_rules(turn % 2))))
    assert host.send("c", frames.tcp(C, B, 10_000)) == {"b"}


def test_a_kill_in_the_middle_of_a_load_is_made_up_for(sandbox):
    host = serving_host(sandbox, "--deferred-rate", 200)
    with undisturbed(host):
        host.agent.apply(state(*serving(*many_rules(5000))), wait=False)
        wait_until(lambda: 0 < host.agent.status()["queue"]["pending"] < 5000, "a part to load")
        host.agent.kill()
        host.agent.start()
        assert verdict(host.agent)["verdict"] == "equal"
    assert host.send("c", frames.tcp(C, B, 14_999)) == {"b"}


def test_devices_that_change_while_the_agent_is_away_are_followed(sandbox):
    host = serving_host(sandbox)
    host.change(port("d", "clients"))
    old, stranger = host.wires["d"], sandbox.add_wire(None, plug=False)
    ofport = old.ofport
    host.agent.kill()
    old.unplug()
    adding = "add-port", sandbox.bridge, stranger.name
    sandbox.vsctl(*adding, "--", "set", "Interface", stranger.name, f"ofport_request={ofport}")
    new = sandbox.add_wire("d")
    host.agent.start()
    host.settle()
    assert stranger.ofport == ofport
    assert sandbox.delivered(stranger, frames.udp(D, B, 5000)) == set()
    assert sandbox.delivered(new, frames.udp(D, B, 5000)) == {host.wires["b"]}
    assert verdict(host.agent)["verdict"] == "equal"


def start_driven(box, *arguments, config=""):
    path, log = box.directory / "driven.toml", box.directory / "driven.log"
    path.write_text(config)
    log.write_text("")
    command = sys.executable, driven_agent.__file__, path, box.datapath, *arguments
    return box.spawn(*command, log=log, stdin=subprocess.PIPE), log


@pytest.mark.parametrize("seconds", [1, pytest.param(60, marks=pytest.mark.slow)])
def test_tunnels_carry_on_while_a_restarted_agent_waits_for_its_source(sandbox, seconds):
    """LP 1383674."""
    config = '[uplinks]\nlocal_ip = "192.0.2.1"\n'
    wire = add_underlay(sandbox)
    host = Host(sandbox, config=config, ports=["a"])
    vxlan = network(**{"provider:network_type": "vxlan", "provider:segmentation_id": 7})
    host.load_state(state(vxlan, group("in", allow("ingress", "udp")), port("a", "in")))
    host.agent.stop()

    def start_late():
        process, log = start_driven(sandbox, "late", PEER.ip, config=config)
        wait_until(lambda: "waiting for the source" in log.read_text(), "the agent to start")
        return process, log

    def answer(process, log):
        process.stdin.write(b"\n")
        process.stdin.close()
        wait_until(lambda: "listening" in log.read_text(), "the agent to take the bridge")
        host.agent.wait()

    def from_afar(data):
        return tunnelled(frames.udp(R, A, 53, payload=data))

    first, log = start_late()
    answer(first, log)
    wait_until(lambda: sandbox.exchange(wire, from_afar(b"")).get(host.wires["a"]), "the tunnel")
    with sandbox.stream(wire, host.wires["a"], from_afar) as stream, untouched(sandbox):
        first.kill()
        first.wait()
        second, log = start_late()
        for _ in range(seconds):
            stream.wait(500)  # A second's worth.
        answer(second, log)
        # With no source at all, the stored peers stand.
        second.terminate()
        second.wait()
        host.agent.start()
        host.agent.wait()
    assert stream.lost == []
    flooded = sandbox.exchange(host.wires["a"], frames.arp(A, R))
    assert [peer for peer, _, _ in untunnelled(flooded[wire])] == [PEER.ip]


def test_a_fault_in_the_agent_ends_it_with_a_log_and_leaves_the_switch_working(sandbox):
    host = serving_host(sandbox)
    host.agent.stop()
    with undisturbed(host):
        process, log = start_driven(sandbox, "faulty")
        assert process.wait(120) == 1
        process.stdin.close()
    assert "in fail_on_complete" in log.read_text()
    assert "an internal error (KeyError: 'a slip')" in log.read_text().splitlines()[-1]
    host.agent.start()
    assert_serves(host)


@pytest.mark.parametrize(
    ("own", "refusal"),
    [
        ((), "another agent already answers at"),
        (("--socket",), "another agent is using"),
        (("--socket", "--state-dir"), "another Portwright agent already runs bridge br-int"),
    ],
)
def test_a_second_agent_is_refused(sandbox, own, refusal):
    host = serving_host(sandbox)
    flags = [word for flag in own for word in (flag, sandbox.directory / flag.lstrip("-"))]
    with untouched(sandbox):
        second = host.agent.cli("agent", *flags)
    assert second.returncode == 1
    assert refusal in second.stderr
    assert verdict(host.agent)["verdict"] == "equal"
