"""The provider rules never allow more than the whole policy, and keep to their cap."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from portwright.model import parse_document_leniently
from portwright.policy import PolicyIndex, ProviderChooser, parse_frame
from tests.support import generating
from tests.support.evaluator import Evaluator, is_trusted
from tests.support.states import allow, deny, group, many_rules, port, state


def choose(document, port_id="a", cap=256):
    policy_index = PolicyIndex(parse_document_leniently(json.dumps(document).encode()))
    policy = policy_index.policy(policy_index.state.ports[port_id])
    return ProviderChooser(cap=cap).choose(policy, policy_index)


def summary(choice):
    return [(c.rule_set.action, c.protocol, c.low, c.high, str(c.prefix)) for _, c in choice.rules]


def admits(choice, packet):
    def matches(clause):
        if clause.is_icmp:
            fits = clause.low in (None, packet.icmp_type)
            fits &= clause.high in (None, packet.icmp_code)
        else:
            fits = clause.low is None or clause.low <= (packet.dst_port or 0) <= clause.high
        same = clause.rule_set.direction == packet.direction
        same &= clause.protocol in (None, packet.protocol)
        return fits and same and clause.prefix.covers(packet.remote)

    hits = [(rank, clause.rule_set.action) for rank, clause in choice.rules if matches(clause)]
    return min(hits, default=(0, "deny"))[1] == "allow"


def test_the_choice_stays_within_the_policy_at_any_cap():
    admitted = []

    @settings(derandomize=True, deadline=None, database=None, max_examples=100)
    @given(st.randoms(use_true_random=True), st.sampled_from([0, 1, 5, 20, 256]))
    def check(random, cap):
        document = generating.random_state(random)
        for each in document["security_groups"]:
            each["provider"] = random.random() < 0.6
        evaluator, choice = Evaluator(document), choose(document, cap=cap)
        assert sum(clause.size for _, clause in choice.rules) <= cap
        if is_trusted(evaluator.ports["a"]):
            return
        for _, packet in generating.random_probes(random, document, 100):
            for direction in ("ingress", "egress"):
                if admits(choice, parse_frame(generating.frame_of(packet), direction)):
                    assert evaluator.by_rules(evaluator.ports["a"], direction, packet).allowed
                    admitted.append(packet)

    check()
    assert len(admitted) > 500


def test_only_the_part_of_a_rule_that_covers_a_service_is_a_provider_rule_by_nature():
    rules = (
        allow("egress", "tcp", 1, 1000, remote_ip_prefix="169.254.0.0/16"),
        allow("egress", "udp", 54, 122),
        allow("ingress", "udp", 53),
    )
    assert summary(choose(state(port("a", "g"), group("g", *rules)))) == [
        ("allow", 6, 80, 80, "169.254.169.254/32"),
        ("allow", 6, 53, 53, "169.254.0.0/16"),
    ]


def test_only_denies_that_outrank_and_overlap_come_along():
    denies = deny("egress", "udp", 50, 60, remote_ip_prefix="10.0.0.0/8"), deny("egress", "tcp")
    document = state(
        port("a", "g", "late"),
        group("g", allow("egress", "udp", 53), *denies),
        group("late", deny("egress"), tier="default"),
    )
    assert summary(choose(document)) == [
        ("allow", 17, 53, 53, "0.0.0.0/0"),
        ("deny", 17, 50, 60, "10.0.0.0/8"),
    ]


def test_an_allow_whose_denies_do_not_fit_is_deferred_with_them():
    denies = [deny("egress", "udp", remote_ip_prefix=f"10.0.0.{n}") for n in range(5)]
    rules = allow("egress", "udp", 53), allow("egress", "tcp", 53), *denies
    choice = choose(state(port("a", "g"), group("g", *rules)), cap=5)
    assert (summary(choice), choice.capped) == ([("allow", 6, 53, 53, "0.0.0.0/0")], True)


def test_marked_rules_go_before_those_by_nature_and_an_exact_fit_is_not_capped():
    document = state(
        port("a", "g", "ops"),
        group("g", allow("egress", "udp", 53), tier="hardening"),
        group("ops", *many_rules(3), provider=True),
    )
    assert [low for _, _, low, _, _ in summary(choose(document, cap=3))] == [10000, 10001, 10002]
    assert [choose(document, cap=cap).capped for cap in (3, 4)] == [True, False]
