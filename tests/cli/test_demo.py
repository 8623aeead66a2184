import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from portwright.demo.report import print_tables
from portwright.demo.results import Results
from portwright.demo.scenario import MAX_ATTEMPTS, scenario_for
from portwright.demo.traffic import Traffic
from portwright.model import read_documents
from portwright.testing import wait_until


def demo(*arguments):
    """Run the command, and see that it leaves no file behind."""
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        command = [sys.executable, "-m", "portwright", "demo", *arguments]
        env = {**os.environ, "TMPDIR": scratch}
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert not list(Path(scratch).iterdir())
    return result


def results_of(*arguments):
    result = demo("--json", *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def outcomes(results):
    return {
        (c["sender"] or c["source"], c["receiver"] or c["destination"], c["port"]): c["passed"]
        for c in results["connections"]
        if not c["while_loading"]
    }


def port(number, *addresses, **more):
    return {
        "id": f"vm{number}",
        "network_id": "net",
        "mac_address": f"fa:16:3e:00:00:{number:02x}",
        "fixed_ips": [{"ip_address": address} for address in addresses],
        "security_groups": ["group"],
        **more,
    }


def rule(direction, protocol, number=None, **more):
    ports = {"port_range_min": number, "port_range_max": number}
    return {"direction": direction, "protocol": protocol, **ports, **more}


def state(ports, rules=(), **group):
    groups = [{"id": "group", "security_group_rules": list(rules), **group}]
    return {"networks": [{"id": "net"}], "security_groups": groups, "ports": ports}


def script_of(content):
    return scenario_for(read_documents([("state", json.dumps(content).encode())]).objects)


@pytest.fixture
def write(tmp_path):
    def write(content):
        (tmp_path / "state.json").write_text(json.dumps(content))
        return tmp_path / "state.json"

    return write


def test_the_example_binds_leases_and_filters():
    results = results_of()
    ports = {port["id"]: port for port in results["ports"]}
    for port in ports.values():
        assert port["phase"] == "complete"
        assert 0 < port["timeline_ms"]["plugged"] < port["timeline_ms"]["lease"]
    assert ports["gateway"]["rules"] > 10_000
    assert ports["gateway"]["timeline_ms"]["provider"] < ports["gateway"]["timeline_ms"]["complete"]
    assert outcomes(results) == {
        ("203.0.113.7", "web", 443): True,
        ("203.0.113.7", "web", 22): False,
        ("198.51.100.7", "web", 22): True,
        ("web", "app", 8080): True,
        ("app", "db", 5432): True,
        ("web", "db", 5432): False,
        ("app", "203.0.113.7", 25): False,
        ("10.39.15.1", "gateway", 19999): True,
        ("203.0.113.7", "gateway", 19999): False,
    }
    assert any("no-mail" in connection["reason"] for connection in results["connections"])


def test_a_users_ports_of_every_kind_are_tried(write):
    ports = [
        port(1, "192.0.2.255"),
        port(2, "2001:db8::2"),
        port(3),
        port(4, "192.0.2.4", admin_state_up=False, security_groups=[]),
        port(5, "192.0.2.5", **{"binding:host_id": "some-other-host"}),
    ]
    rules = [
        rule("ingress", "tcp", 5432, remote_group_id="group"),
        rule("ingress", "icmp", remote_ip_prefix="2001:db8:1::/48"),
        rule("egress", "udp", 514, remote_ip_prefix="198.51.100.0/24"),
    ]
    results = results_of(write(state(ports, rules)))
    phases = {port["id"]: port["phase"] for port in results["ports"]}
    assert phases == {"vm1": "complete", "vm2": "complete", "vm3": "complete", "vm4": "down"}
    assert [port["id"] for port in results["ports"] if "lease" in port["timeline_ms"]] == ["vm1"]
    assert outcomes(results) == {
        ("192.0.2.5", "vm1", 5432): True,
        ("vm1", "198.51.100.1", 514): True,
        ("203.0.113.7", "vm1", 23): False,
        ("2001:db8:1::1", "vm2", None): True,
        ("2001:db8:ffff::7", "vm2", 23): False,
        ("203.0.113.7", "vm4", 23): False,
    }


def test_a_stateless_port_needs_a_rule_for_the_reply(write):
    rules = [rule("ingress", "tcp", 80), rule("ingress", "udp", 53)]
    results = results_of(write(state([port(1, "192.0.2.1")], rules, stateful=False)))
    by_port = {connection["port"]: connection for connection in results["connections"]}
    assert by_port[53]["passed"]
    assert not by_port[80]["passed"]
    assert "the reply" in by_port[80]["reason"]


def test_odd_ids_are_printed_as_text(write):
    odd = port(1, "192.0.2.1", id='[red]a "b"[/] :smile:')
    rules = [rule("ingress", "tcp", 80, id="[/bold]")]
    result = demo(write(state([odd, port(2, id="demo-helper-1")], rules)))
    assert result.returncode == 0, result.stderr
    assert '[red]a "b"[/] :smile:' in result.stdout
    assert "[/bold]" in result.stdout
    assert "All 2 attempts went as explained." in result.stdout


def test_a_packet_that_defies_its_explanation_is_reported(sandbox, agent, capsys):
    closed = state([port(1, "192.0.2.1")])
    agent.apply(closed)
    script = script_of(closed)
    (attempt,) = script.attempts
    # The guests meet on a bridge that the agent does not filter.
    sandbox.add_bridge("br-open")
    sandbox.ofctl("add-flow", "br-open", "actions=normal")
    guests = {
        end.port: sandbox.add_guest(None, f"02:00:00:00:00:0{number}", [end.address], plug=False)
        for number, end in enumerate((attempt.sender, attempt.receiver))
    }
    for guest in guests.values():
        sandbox.vsctl("add-port", "br-open", guest.name)
    traffic = Traffic(script.demo_ports, agent, guests)
    traffic.prepare(attempt)
    seen = wait_until(lambda: (c := traffic.make(attempt)).passed and c, "the attempt to pass")
    assert (seen.verdict, seen.agrees) == ("deny", False)
    print_tables(Results(sandbox.datapath, None, [], [seen], []))
    assert "1 of 1 attempts went against their explanation" in capsys.readouterr().out


def test_a_state_without_local_ports_says_so(write):
    result = demo(write(state([])))
    assert result.returncode == 0
    assert "nothing to plug" in result.stdout


def test_a_dangling_reference_is_refused_with_its_place(write):
    result = demo(write(state([port(1, network_id="nowhere")])))
    assert result.returncode == 2
    assert all(word in result.stderr for word in ("state.json", "vm1", "network_id", "nowhere"))


def test_no_attempt_is_planned_for_an_address_that_no_guest_may_have():
    prefixes = ["169.254.169.254", "fe80::a9fe:a9fe", "fd00:ec2::254", "127.0.0.0/8", "224.0.0.0/4"]
    rules = [rule("egress", "tcp", 80, remote_ip_prefix=p) for p in ["198.51.100.9", *prefixes]]
    attempts = script_of(state([port(1, "192.0.2.1", "2001:db8::1")], rules)).attempts
    assert [a.receiver.address for a in attempts if a.port == 80] == ["198.51.100.9"]


def test_a_large_state_gets_a_bounded_script():
    ports = [port(number, f"192.0.2.{number}") for number in range(1, 200)]
    rules = [rule("ingress", "tcp", number) for number in range(1, 500)]
    assert len(script_of(state(ports, rules)).attempts) == MAX_ATTEMPTS
