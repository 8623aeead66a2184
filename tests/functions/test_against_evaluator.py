"""The switch, `explain` and its trace, against the plain evaluator over random states."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings

from tests.support.evaluator import Evaluator
from tests.support.generating import (
    LOCAL,
    RANDOM,
    SEEDED,
    answer_to,
    frame_of,
    random_probes,
    random_state,
)
from tests.support.host import Host
from tests.support.states import ROUTER


def compare(host, evaluator, probes, state, tally):
    """Where a frame for a MAC that is no port's own goes depends on what the switch has learned,
    so it may reach just one, or none, of the ports that would take it."""
    own = {(p["network_id"], p["mac_address"]) for p in state["ports"] if evaluator.is_up(p)}
    found = host.send_each((sender, frame_of(packet)) for sender, packet in probes)
    for (sender, packet), received in zip(probes, found, strict=True):
        before = set(evaluator.connections)
        expected = evaluator.receivers(sender, packet)
        network = evaluator.ports[sender]["network_id"]
        learnable = not packet.flooded and (network, packet.dst_mac) not in own
        if learnable and len(received) <= 1 and received < expected:
            missed = {c for c in evaluator.connections - before if c[0] in expected - received}
            evaluator.connections -= missed
            expected = received
            tally["steered by learning"] += 1
        assert received == expected, f"{sender} sent {packet} in {json.dumps(state)}"
        kind = "answers" if packet.answers else "first packets"
        tally[f"{kind} {'delivered' if received else 'dropped'}"] += 1
    return found


def run(host, states, packets, **firewall):
    tally = Counter()

    @settings(SEEDED, max_examples=states)
    @given(RANDOM)
    def check(random):
        state = random_state(random)
        host.load_state(state)
        evaluator = Evaluator(state, kernel=host.box.datapath == "system", **firewall)
        probes, answers = random_probes(random, state, packets), []
        found = compare(host, evaluator, probes, state, tally)
        for (sender, packet), received in zip(probes, found, strict=True):
            # Some answers come from a port that never got the question.
            others = sorted({*LOCAL, ROUTER} - {sender}) if random.random() < 0.3 else []
            if (answer := answer_to(random, packet)) and (ports := sorted(received) or others):
                answers.append((random.choice(ports), answer))
        # MACs have moved. Before 3.1.3, OVS can give a cached flow another's actions after that.
        host.box.settle()
        compare(host, evaluator, sorted(answers, key=lambda probe: probe[0]), state, tally)

    check()
    print(f"\n{states} states: {dict(sorted(tally.items()))}")
    del tally["steered by learning"]
    assert len(tally) == 4
    rarest = 20 if firewall.get("security_groups", True) else 50  # Without groups, little drops.
    assert min(tally.values()) > tally.total() / rarest, "the generator has become one-sided"
    return tally.total()


def test_the_switch_delivers_what_the_evaluator_does(host):
    run(host, states=25, packets=250)


@pytest.mark.parametrize(
    "firewall", [{"invalid_packets": "rules"}, {"security_groups": False}], ids=str
)
def test_the_switch_delivers_what_the_evaluator_does_under_other_settings(sandbox, firewall):
    lines = (f"{key} = {json.dumps(value)}" for key, value in firewall.items())
    host = Host(sandbox, config="\n".join(["[firewall]", *lines]))
    run(host, states=6, packets=200, **firewall)
    compare_explain(host, states=2, **firewall)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_switch_and_the_evaluator_agree_on_100_000_packets(host):
    assert run(host, states=300, packets=280) >= 100_000


def question(direction, packet):
    ends = (packet.src_mac, packet.src), (packet.dst_mac, packet.dst)
    remote, local = ends if direction == "ingress" else ends[::-1]
    asked = {"remote_mac": remote[0], "remote": remote[1], "local_mac": local[0], "local": local[1]}
    asked |= dict(zip(("src_port", "dst_port"), packet.ports or (), strict=False))
    asked |= dict(zip(("icmp_type", "icmp_code"), packet.icmp or (), strict=False))
    return {"protocol": packet.protocol, **asked}


def test_explain_and_its_trace_name_the_evaluators_verdict_and_rule(host):
    compare_explain(host, states=12)


def compare_explain(host, states, **firewall):
    @settings(SEEDED, max_examples=states)
    @given(RANDOM)
    def check(random):
        state = random_state(random)
        host.load_state(state)
        ask_about_random_packets(host, Evaluator(state, **firewall), state, random)

    check()


def ask_about_random_packets(host, evaluator, state, random):
    owners = {port["mac_address"]: port["id"] for port in state["ports"] if port["id"] in LOCAL}
    for sender, packet in random_probes(random, state, 60):
        receiver = owners.get(packet.dst_mac) or random.choice(LOCAL)
        for port, direction in ((sender, "egress"), (receiver, "ingress")):
            expected = evaluator.decide(port, direction, packet)
            answer = host.explain(port, direction, **question(direction, packet), trace=True)
            context = f"{answer} for {packet} in {json.dumps(state)}"
            assert answer["verdict"] == ("allow" if expected.allowed else "deny"), context
            assert answer["trace"]["verdict"] == answer["verdict"], context
            assert answer["tier"] == expected.tier, context
            names = [(group, f"#{index + 1}") for group, index in expected.rules]
            assert (answer["group"], answer["rule"]) in (names or [(None, None)]), context
