"""The two phases of a port, with the real agent and real packets.

At a rate of 20 flows a second, a group of 20,000 rules stays unfinished for longer than any test
may run. A test lets the queue finish by shrinking the group, which waits for no clock.
"""

from functools import partial
from itertools import count

import pytest

from portwright.testing import frames, wait_until
from tests.support.host import Host
from tests.support.states import (
    A6,
    R6,
    ROUTER,
    A,
    B,
    R,
    address_group,
    allow,
    both_families,
    deny,
    group,
    many_rules,
    port,
    router,
    state,
)

SSH = allow("ingress", "tcp", 22)
BALLAST = many_rules(20_000)
_source_ports = count(1024)


@pytest.fixture
def slow_host(sandbox):
    def start(config=None):
        host = Host(sandbox, "--deferred-rate", "20", config=config, plug=False)
        host.wires[ROUTER].plug()
        host.load()
        return host

    return start


def submit(host, *objects):
    host.agent.apply(state(*objects), wait=False)


def plug(host, id_, phase):
    host.wires[id_].plug()
    status = host.agent.wait_for(id_, phase)
    host.box.settle()
    return status


def enters(host, number, target=A, source=R):
    return host.passes(ROUTER, frames.tcp(source, target, number, next(_source_ports)))


def leaves(host, build, number, source=A, target=R):
    return host.passes("a", build(source, target, number, next(_source_ports)))


def test_dhcp_and_provider_rules_pass_while_a_deferred_rule_does_not_yet(slow_host):
    host = slow_host()
    early = (allow("ingress", "tcp", 9100, provider=True), *both_families(allow("egress")))
    monitoring = group("monitoring", allow("ingress", "tcp", 161), provider=True)
    submit(host, monitoring, group("g", *early, SSH, *BALLAST), port("a", "g", "monitoring"))
    status = plug(host, "a", "provider")
    assert (status["up"], status["provider_capped"]) == (True, False)
    assert status["pending"] > 10_000

    assert host.send("a", frames.dhcp_discover(A)) == {ROUTER}
    assert host.send(ROUTER, frames.dhcp_offer(R, A)) == {"a"}
    assert host.send("a", frames.arp(A, R)) == {ROUTER}
    assert not host.passes("a", frames.udp(A._replace(ip=B.ip), R, 53))
    assert [enters(host, number) for number in (9100, 161, 22, 23)] == [True, True, False, False]
    for ends in ((A, R), (A6, R6)):
        by_udp = [leaves(host, frames.udp, number, *ends) for number in (53, 123, 54)]
        by_tcp = [leaves(host, frames.tcp, number, *ends) for number in (53, 123, 80)]
        assert (by_udp, by_tcp) == ([True, True, False], [True, False, False])
    assert host.passes("a", frames.udp(A, R, 53, 5353))
    assert host.passes(ROUTER, frames.udp(R, A, 5353, 53))
    for address in ("169.254.169.254", "fe80::a9fe:a9fe"):  # Traced only: nothing is sent.
        ask = partial(host.explain, "a", "egress", "tcp", address, trace=True)
        assert [ask(dst_port=n)["trace"]["verdict"] for n in (80, 81)] == ["allow", "deny"]

    host.change(group("g", *early, SSH))
    assert host.agent.port("a")["phase"] == "complete"
    assert [enters(host, number) for number in (9100, 22, 23)] == [True, True, False]
    assert leaves(host, frames.tcp, 80)
    assert host.passes(ROUTER, frames.udp(R, A, 5353, 53))


def test_a_denied_packet_never_passes_and_a_provider_rule_never_pauses(sandbox):
    host = Host(sandbox, "--deferred-rate", "2000", plug=False)
    outside, inside = host.wires[ROUTER], host.wires["a"]
    outside.plug()
    host.load()
    rules = allow("ingress", "udp", provider=True), allow("egress"), *many_rules(3000)
    blocks = deny("ingress", "udp", 161), deny("egress", "udp", 53, remote_ip_prefix=R.ip)

    def stream(sender, receiver, *header):
        return sandbox.stream(sender, receiver, lambda data: frames.udp(*header, payload=data), 200)

    with stream(outside, inside, R, A, 161) as inward, stream(inside, outside, A, R, 53) as outward:
        inside.plug()
        inward.wait(10)
        submit(host, group("g", *rules), group("ops", *blocks, tier="block"), port("a", "g", "ops"))
        wait_until(lambda: (host.agent.port("a") or {}).get("up"), "the port to be up")
        sandbox.settle()
        with stream(outside, inside, R, A, 162) as allowed:
            timeline = host.agent.wait_for("a", "complete")["timeline"]
            allowed.wait(10)
    assert timeline["provider"] < timeline["complete"]
    assert (inward.arrived, outward.arrived, allowed.lost) == (0, 0, [])


def test_a_second_port_does_not_wait_for_the_first_ones_queue(slow_host):
    host = slow_host()
    submit(host, group("big", *BALLAST), port("a", "big"))
    plug(host, "a", "provider")
    submit(host, group("small", SSH), port("b", "small"))
    plug(host, "b", "complete")
    assert enters(host, 22, B)
    submit(host, port("c", "big"))
    plug(host, "c", "provider")
    assert host.agent.port("a")["phase"] == "provider"


def test_a_project_is_not_held_up_by_anothers_many_small_groups(slow_host):
    host = slow_host()
    crowd = [group(f"g{n}", *many_rules(9), project_id="crowd") for n in range(1000)]
    users = [port(f"p{n}", f"g{n}", number=1000 + n) for n in range(1000)]
    submit(host, *crowd, *users)
    host.agent.apply(state(group("own", *many_rules(10), project_id="lone"), port("b", "own")))
    assert host.agent.status()["queue"]["pending"] > 5000
    plug(host, "b", "complete")
    assert enters(host, 10_009, B)


def test_denies_that_outrank_a_provider_rule_come_with_it(slow_host):
    host = slow_host()
    barred, spared, ordinary = (R._replace(ip=f"192.0.2.{n}") for n in (1, 2, 200))
    submit(
        host,
        address_group("barred", "192.0.2.0/25"),
        group("spare", allow("egress", remote_ip_prefix=spared.ip), tier="hardening"),
        group("bar", deny("egress", remote_address_group_id="barred"), tier="block"),
        group("g", allow("egress"), deny("egress", "udp", 100, 200), *BALLAST),
        group("last", deny("egress"), tier="default"),
        port("a", "spare", "bar", "g", "last"),
    )
    plug(host, "a", "provider")
    dns = [leaves(host, frames.udp, 53, A, target) for target in (barred, spared, ordinary)]
    ntp = [leaves(host, frames.udp, 123, A, target) for target in (barred, spared, ordinary)]
    assert (dns, ntp) == ([False, True, True], [False, True, False])


def test_a_new_deny_reaches_a_port_in_its_provider_phase(slow_host):
    host = slow_host()
    submit(host, group("g", allow("egress"), *BALLAST), port("a", "g"))
    plug(host, "a", "provider")
    assert leaves(host, frames.udp, 53)
    submit(host, group("ops", deny("egress", "udp", 53), apply_to="all", tier="hardening"))
    wait_until(lambda: not leaves(host, frames.udp, 53), "the deny")
    assert leaves(host, frames.udp, 123)
    assert host.agent.port("a")["phase"] == "provider"


def test_a_port_without_port_security_gets_only_the_services_until_its_denies_are_in(slow_host):
    host = slow_host()
    rules = deny("egress", "udp", 123), deny("ingress", "tcp", 23)
    unsecured = port("a", port_security_enabled=False)
    submit(host, group("ops", *rules, *BALLAST, apply_to="all"), unsecured)
    plug(host, "a", "provider")
    assert [leaves(host, frames.udp, number) for number in (53, 123, 99)] == [True, False, False]
    assert not enters(host, 23)
    host.change(group("ops", *rules, apply_to="all"))
    assert [leaves(host, frames.udp, number) for number in (53, 123, 99)] == [True, False, True]


def test_provider_rules_past_the_cap_are_deferred_and_the_status_says_so(slow_host):
    host = slow_host("[provider]\nmax_flows = 3")
    marked = many_rules(5, first=100, provider=True)
    submit(host, group("g", *marked, *BALLAST), port("a", "g"))
    status = plug(host, "a", "provider")
    assert status["provider_capped"]
    assert "cap of 3 flows" in status["warnings"][0]
    assert [enters(host, number) for number in range(100, 105)] == [True] * 3 + [False] * 2
    host.change(group("g", *marked))
    assert all(enters(host, number) for number in range(100, 105))
    assert host.agent.port("a")["warnings"] == []


def test_the_services_are_a_setting(slow_host):
    host = slow_host(f'[[provider.services]]\nprotocol = "tcp"\nport = 443\naddresses = ["{R.ip}"]')
    submit(host, group("g", allow("egress"), *BALLAST), port("a", "g"))
    plug(host, "a", "provider")
    assert leaves(host, frames.tcp, 443)
    assert not leaves(host, frames.tcp, 443, A, R._replace(ip="192.0.2.1"))
    assert not leaves(host, frames.udp, 53)


def test_report_up_can_wait_for_the_complete_phase(slow_host):
    host = slow_host('report_up = "complete"')
    submit(host, group("g", *BALLAST), port("a", "g"))
    assert not plug(host, "a", "provider")["up"]
    assert host.passes("a", frames.dhcp_discover(A))
    host.change(group("g"))
    assert host.agent.port("a")["up"]


def test_rules_load_ahead_of_the_plug(sandbox):
    host = Host(sandbox, plug=False)
    host.agent.apply(state(router(), group("g", *many_rules(2000)), port("a", "g")))
    assert host.agent.port("a")["phase"] == "waiting"
    assert len(sandbox.flows()) > 2000
    plug(host, ROUTER, "complete")
    assert "provider" not in plug(host, "a", "complete")["timeline"]
    assert enters(host, 11_999)


def test_a_live_port_stays_complete_and_tightening_skips_the_queue(slow_host):
    host = slow_host()
    web = allow("ingress", "tcp", 80)
    host.change(group("g", SSH, web), port("a", "g"))
    plug(host, "a", "complete")
    submit(host, group("big", *BALLAST), port("b", "big"))
    plug(host, "b", "provider")
    host.agent.apply(state(group("g", web)))
    host.box.settle()
    assert [enters(host, number) for number in (22, 80)] == [False, True]
    assert host.agent.port("b")["phase"] == "provider"

    submit(host, port("a", "g", "big"))
    status = host.agent.port("a")
    assert (status["phase"], status["pending"] > 10_000) == ("complete", True)
    assert enters(host, 80)


@pytest.mark.parametrize("restart", [False, True])
def test_a_port_that_has_been_complete_is_plugged_again_as_complete(slow_host, restart):
    host = slow_host()
    host.change(group("g", SSH), port("a", "g"))
    plug(host, "a", "complete")
    host.wires["a"].unplug()
    host.agent.wait_for("a", "waiting")
    if restart:
        host.agent.stop()
        host.agent.start()
        host.agent.wait()
    submit(host, group("g", *many_rules(3000), SSH))
    assert "provider" not in plug(host, "a", "complete")["timeline"]
    assert enters(host, 12_999)


def test_revocations_wait_for_no_rate_and_leave_the_ports_other_rules_queued(slow_host):
    host = slow_host()
    wide, web = allow("ingress", "udp", 1, 5000), allow("ingress", "tcp", 80)
    host.wires["a"].plug()
    host.load(port("a", "g", "big"), group("g", SSH, web, wide), group("big"))
    host.agent.apply(state(group("big", *BALLAST)), wait=False)
    narrow = [allow("ingress", "udp", number) for number in range(1, 2001)]

    def passes(make, number):
        return host.passes(ROUTER, make(R, A, number, next(_source_ports)))

    assert passes(frames.tcp, 22)
    assert passes(frames.udp, 5000)
    wires = host.wires[ROUTER], host.wires["a"]
    with host.box.stream(*wires, lambda data: frames.udp(R, A, 2000, payload=data)) as kept:
        kept.wait(10)
        host.agent.apply(state(group("g", web, *narrow)))
        kept.wait(10)
    host.box.settle()
    assert kept.lost == []
    asked = (frames.tcp, 22), (frames.udp, 5000), (frames.tcp, 80), (frames.udp, 1)
    assert [passes(*each) for each in asked] == [False, False, True, True]
    assert host.agent.port("a")["pending"] > 10_000
