"""Just past each of the agent's limits, under a cap on its memory and on time.

The limits of one state file are tested with its reader, in tests/model.
"""

import resource
import socket

import pytest

from portwright.agent.state.quotas import MAX_LOCAL_PORTS
from portwright.model import limits
from portwright.pipeline.registers import PORT_POOL
from portwright.testing import AgentError, frames, wait_until
from tests.support.faults import assert_serves, serving, serving_host, zone_limits
from tests.support.states import (
    NETWORK,
    B,
    C,
    R,
    address_group,
    group,
    many_rules,
    port,
    state,
)
from tests.support.stepper import Stepper

pytestmark = pytest.mark.timeout(240)


def capped(host, megabytes):
    resource.prlimit(host.agent.pid, resource.RLIMIT_DATA, (megabytes * 2**20,) * 2)
    return host


@pytest.fixture
def host(sandbox):
    return capped(serving_host(sandbox), 600)


def ask(box, head, parts=()):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(box.env["PORTWRIGHT_SOCKET"])
        connection.sendall(f"{head}\r\nHost: agent\r\nConnection: close\r\n\r\n".encode())
        for part in parts:
            connection.sendall(part)
        return connection.recv(4096).decode()


def test_a_request_past_the_limit_is_refused_before_it_is_read(host):
    head = f"POST /v1/apply HTTP/1.1\r\nContent-Length: {limits.MAX_INPUT_BYTES + 1}"
    assert ask(host.box, head).startswith("HTTP/1.1 413")
    assert_serves(host)


def test_a_request_that_names_no_length_is_refused_at_the_limit(host):
    chunk = b"100000\r\n" + b" " * 2**20 + b"\r\n"
    chunks = [*[chunk] * (limits.MAX_INPUT_BYTES // 2**20), b"1\r\n \r\n0\r\n\r\n"]
    answer = ask(host.box, "POST /v1/apply HTTP/1.1\r\nTransfer-Encoding: chunked", chunks)
    assert answer.startswith("HTTP/1.1 413")
    assert host.agent.apply(state(*serving()))["changed"] == []


def idle_ports(count, first=0, **fields):
    macs = (f"02:00:00:00:{n // 256:02x}:{n % 256:02x}" for n in range(first, first + count))
    return {"ports": [{"id": m, "network_id": NETWORK, "mac_address": m, **fields} for m in macs]}


def test_ports_past_the_limit_are_refused_with_those_already_here(host):
    here = len(host.agent.status()["ports"])
    with pytest.raises(AgentError, match="more than the limit of 30,000 ports"):
        host.agent.apply(idle_ports(MAX_LOCAL_PORTS - here + 1))
    assert len(host.agent.status()["ports"]) == here
    assert_serves(host)


@pytest.mark.slow
def test_a_host_at_its_limit_of_ports_still_takes_changes_and_distant_ports(host):
    host.agent.apply(idle_ports(MAX_LOCAL_PORTS - len(host.agent.status()["ports"])))
    with pytest.raises(AgentError, match="more than the limit of 30,000 ports"):
        host.agent.apply(idle_ports(1, MAX_LOCAL_PORTS))
    assert host.agent.apply(idle_ports(1, MAX_LOCAL_PORTS, **{"binding:host_id": "far"}))["changed"]
    assert host.agent.apply(idle_ports(1, admin_state_up=False))["changed"]
    assert_serves(host)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_addresses_past_the_limit_are_refused_over_several_changes(sandbox):
    host, size = capped(serving_host(sandbox), 2000), limits.MAX_ADDRESSES_PER_GROUP
    addresses = [f"11.{n >> 16}.{n >> 8 & 255}.{n & 255}/32" for n in range(size)]
    for number in range(limits.MAX_ADDRESSES // size):
        host.agent.apply(state(address_group(f"many{number}", *addresses)))
    with pytest.raises(AgentError, match="more than the limit of 2,000,000 addresses"):
        host.agent.apply(state(address_group("one", "192.0.2.1")))
    assert_serves(host)


def test_a_port_that_finds_no_zone_free_is_closed_alone():
    taken = {(PORT_POOL, f"peer{number}"): 0x8000 + number for number in range(32_767)}
    stepper = Stepper(stored=taken)
    stepper.submit(state(port("a"), port("b")))
    for ofport, id_ in enumerate("ab", 1):
        stepper.plug(**{id_: ofport})
        stepper.finish()
    manager = stepper.manager
    assert manager.quarantine_effect("a").closed_by is None
    assert f"all 32768 values of {PORT_POOL} are in use" in str(
        manager.quarantine_effect("b").closed_by
    )


def test_a_port_past_its_connections_opens_no_more_and_harms_no_other(sandbox):
    host = capped(serving_host(sandbox, config="max_connections_per_port = 20"), 600)
    wait_until(lambda: list(zone_limits(sandbox).values()) == [20] * 4, "the limits")
    opening = [("c", frames.udp(C, R, 7, source_port=1000 + number)) for number in range(21)]
    answers = [("router", frames.udp(R, C, 1000 + number, source_port=7)) for number in range(21)]
    assert host.send_each(opening)[:20] == [{"router"}] * 20
    assert host.send_each(answers) == [{"c"}] * 20 + [set()]
    assert sandbox.appctl("dpctl/dump-conntrack").count("\n") + 1 == 20
    assert_serves(host)
    (warning,) = wait_until(lambda: host.agent.port("c")["warnings"], "the warning")
    assert "it has 20 connections, and gets no new one beyond 20" in warning
    assert host.agent.port("a")["warnings"] == []
    assert "\nportwright_ports_at_connection_limit 1.0" in host.agent.request("GET", "/metrics")
    host.agent.delete("ports", "c")
    wait_until(lambda: len(zone_limits(sandbox)) == 3, "the limit to go with the zone")
    assert C.ip not in sandbox.appctl("dpctl/dump-conntrack")


def test_one_projects_huge_group_does_not_starve_anothers(sandbox):
    host = capped(serving_host(sandbox, "--deferred-rate", 200), 600)
    huge = group("huge", *many_rules(50_000), project_id="hog")
    host.agent.apply(state(huge, port("d", "huge")), wait=False)
    host.agent.apply(state(*serving(*many_rules(100))))
    assert host.agent.port("d")["pending"] > 40_000
    sandbox.settle()
    assert host.send("c", frames.tcp(C, B, 10_099)) == {"b"}
