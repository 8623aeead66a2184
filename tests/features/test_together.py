"""Security groups, a firewall group, a tap, a chain, QoS and a log, all on one port.

PORTWRIGHT_ORDERS=N tries the seeds 0 to N - 1, and not only the first two.
"""

import itertools
import os
import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from portwright.testing import Sandbox, frames, wait_until
from tests.features import together
from tests.features.together import ALL, FUNCTIONS, Probe, desired, probes, read_fates
from tests.pipeline.lab import A, B, C, Lab, config
from tests.support.faults import untouched, wait_until_equal

SEEDS = range(int(os.environ.get("PORTWRIGHT_ORDERS", "2")))
SETTINGS = "[extension.security-group-log]\nrate = 1000\nburst = 1000\n"
_MANAGERS_TABLES = ("(exit)", "onward", "discard", "meters")
_numbers = itertools.cycle(range(20_000))


@pytest.fixture(scope="module")
def shared():
    with Sandbox() as box:
        yield Lab(box, config([], SETTINGS), desired(frozenset()))


@pytest.fixture
def host(shared):
    logged = len(shared.agent.log)
    yield shared
    print(shared.agent.log[logged:][-4000:])
    assert shared.quarantined() == {}
    assert "Traceback" not in shared.agent.log[logged:]


def use(host, on):
    host.agent.apply(desired(on), prune=True)
    host.settle()


def fates(host, sent):
    return read_fates(sent, host.exchange("a", [probe.frame() for probe in sent]))


def assert_each_does_its_job(host, on):
    """Returns the probes, whose connections are then open."""
    sent = probes(next(_numbers))
    assert fates(host, sent) == {probe: probe.fate(on) for probe in sent}, sorted(on)
    if "chain" in on:
        [steered] = host.exchange("a", sent[4].frame())["c"]
        assert host.exchange("c", steered).keys() == {"b"}
    reply = frames.udp(B, A, sent[0].source_port, sent[0].port)
    assert host.exchange("b", reply).keys() == ({"a", "tap"} if "tap flow" in on else {"a"})
    if "log" in on:
        assert_logged(host, "ACCEPT", together.ALLOWED)
    if {"log", "security group"} <= on:
        assert_logged(host, "DROP", together.UNSENDABLE)
    return sent


def assert_logged(host, action, port):
    """A busy agent skips lines, so this opens connections until one is logged."""
    since, opened = len(host.agent.log), []

    def logged():
        opened.append(probe := Probe(probes(next(_numbers))[0].source_port, port))
        host.exchange("a", probe.frame())
        lines = [line for line in host.agent.log[since:].splitlines() if f"={action} " in line]
        return any(f"sport={p.source_port} dport={port}" in line for p in opened for line in lines)

    wait_until(logged, f"a line with {action}")


def under_traffic(host, sent, change, *sets):
    """While `change` runs, each datagram must meet the fate that one of the sets gives it."""
    with ThreadPoolExecutor(1) as thread:
        changing, done = thread.submit(change), False
        while not done:
            done = changing.done()
            for probe, fate in fates(host, sent).items():
                assert fate in [probe.fate(on) for on in sets], (probe, *map(sorted, sets))
        changing.result()


def flows_by_function(host):
    """Without the manager's links between functions, which go past one that is not in use."""
    flows = defaultdict(set)
    for row in host.agent.request("GET", "/v1/flows")["flows"]:
        if row["owner"] != "learned" and row["table_name"] not in _MANAGERS_TABLES:
            flows[row["function"]].add(
                (row["table"], row["priority"], row["match"], row["actions"])
            )
    return dict(flows)


@pytest.mark.parametrize("seed", SEEDS)
def test_they_come_and_go_in_any_order_and_none_disturbs_another(host, seed):
    order, on = random.Random(seed), frozenset()
    use(host, on)
    sent = assert_each_does_its_job(host, on)
    bare = flows = flows_by_function(host)
    for name in (*order.sample(sorted(ALL), len(ALL)), *order.sample(sorted(ALL), len(ALL))):
        old, on = on, on ^ {name}
        under_traffic(host, sent, lambda: use(host, on), old, on)  # noqa: B023
        sent = assert_each_does_its_job(host, on)
        before, flows = flows, flows_by_function(host)
        changed = {f for f in {*before, *flows} if before.get(f) != flows.get(f)}
        assert changed and changed <= FUNCTIONS[name], name
        wait_until_equal(host.agent)
    assert flows == bare


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_restart_of_the_agent_changes_no_flow_and_loses_no_packet(host, ending):
    def restart():
        getattr(host.agent, ending)()
        host.agent.start()
        host.settle()

    use(host, ALL)
    sent = assert_each_does_its_job(host, ALL)
    with untouched(host.box):
        under_traffic(host, sent, restart, ALL)
    assert_each_does_its_job(host, ALL)


def test_all_return_after_a_restart_of_the_switch(host):
    use(host, ALL)
    before, sent = host.contents(), probes(next(_numbers))
    host.box.restart_vswitchd()

    def is_back():
        for probe, fate in fates(host, sent).items():
            assert fate in ([], probe.fate(ALL)), probe
        return host.contents() == before

    wait_until(is_back, "the flows to return")
    host.settle()
    assert_each_does_its_job(host, ALL)
    wait_until_equal(host.agent)


def test_explain_says_what_each_does_to_a_packet(host):
    def explained(probe):
        words = f"--remote {B.ip} --source-port {probe.source_port} --port {probe.port}".split()
        result = host.agent.cli(
            "explain", "a", "--direction", "egress", "--protocol", "udp", *words
        )
        return [line.strip() for line in result.stdout.splitlines()]

    use(host, ALL)
    chained, firewalled = probes(next(_numbers))[4:6]
    assert explained(chained)[1:] == [
        "rule egress of group udp (tier allow) allows udp ports 1-8999 to anywhere",
        "rule the-rest, number 2 in egress policy edge of firewall group edge, allows it",
        "egress-group-log hands it to the agent",
        "dscp sets ip_dscp to 26",
        "egress-bandwidth limits its rate",
        "egress-tap copies it to tap service ids, at port tap",
        "sfc steers it along port chain inspect",
        "sfc sends it to port c",
        f"sfc sets eth_dst to {C.mac}",
    ]
    assert explained(firewalled)[:2] == [
        f"deny: egress udp port 1500 to {B.ip}",
        "rule not-1500, number 1 in egress policy edge of firewall group edge, denies it",
    ]
    assert "no contention" in host.agent.cli("pipeline", "--check").stdout
