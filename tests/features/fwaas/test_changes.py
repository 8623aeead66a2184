"""Random policies and changes, with real packets after every bundle, against a plain evaluator.

The security groups change at the same time. Nothing may pass that every policy since the switch
was last at rest denies, and at rest the switch is exactly the policy.
"""

import asyncio
from collections import Counter
from ipaddress import ip_address, ip_network
from random import Random
from typing import NamedTuple

import pytest

from portwright.testing import Endpoint, Sandbox, frames
from tests.agent.dataplane.test_changes import Switch
from tests.features.fwaas.states import ANYTHING, firewall, many, rule
from tests.support.states import (
    A6,
    B6,
    A,
    B,
    allow,
    both_families,
    group,
    many_rules,
    open_group,
    port,
    state,
)
from tests.support.stepper import Stepper

NUMBERS = range(20, 28)
PREFIXES = {
    4: ["10.0.0.1", "10.0.0.2/31", "10.0.0.0/24", "192.0.2.0/24"],
    6: ["2001:db8::1", "2001:db8::2/127", "2001:db8::/64", "2001:db8:1::/48"],
}


class Packet(NamedTuple):
    sender: str
    receiver: str
    source: Endpoint
    target: Endpoint
    protocol: str
    source_port: int
    port: int

    @property
    def probe(self):
        if self.protocol == "icmp":
            frame = frames.echo(self.source, self.target)
        else:
            frame = getattr(frames, self.protocol)(
                self.source, self.target, self.port, self.source_port
            )
        return self.sender, self.receiver, self, frame


def fits(rule, packet):
    def within(field, number):
        low, _, high = str(rule.get(field, "0:65535")).partition(":")
        return int(low) <= number <= int(high or low)

    def inside(field, end):
        return field not in rule or ip_address(end.ip) in ip_network(rule[field])

    return (
        rule.get("enabled", True)
        and rule.get("ip_version", 4) == ip_address(packet.source.ip).version
        and rule.get("protocol", packet.protocol) == packet.protocol
        and inside("source_ip_address", packet.source)
        and inside("destination_ip_address", packet.target)
        and within("source_port", packet.source_port)
        and within("destination_port", packet.port)
    )


class World(NamedTuple):
    """Each firewall group's rules by direction, each port's group, and the ports that are open."""

    rules: dict
    groups: dict
    listening: frozenset
    padding: int = 0

    def allows(self, packet, direction):
        """Whether the sender passes the packet out, or the receiver in."""
        joined = self.groups[packet.sender if direction == "egress" else packet.receiver]
        rules = (
            [rule("allow", ip_version=packet.source.version)]
            if joined is None
            else self.rules[joined, direction]
        )
        if next((each["action"] for each in rules if fits(each, packet)), "deny") != "allow":
            return False
        return direction == "egress" or packet.protocol == "icmp" or packet.port in self.listening

    def document(self):
        listening = [allow("ingress", p, n) for p in ("tcp", "udp") for n in sorted(self.listening)]
        rules = both_families(allow("egress"), allow("ingress", "icmp"), *listening)
        objects = [group("g", *rules, *many_rules(self.padding)), port("a", "g"), port("b", "g")]
        for id_ in ("x", "y"):
            ports = [each for each, joined in self.groups.items() if joined == id_]
            policies = {way: self.rules[id_, way] for way in ("ingress", "egress")}
            objects += firewall(*ports, id=id_, **policies)
        return state(*objects)


def allowed(worlds, packets):
    """Each port answers for itself, so the two ends may be at different stages of a change."""
    ends = "egress", "ingress"
    return {p for p in packets if all(any(w.allows(p, end) for w in worlds) for end in ends)}


def random_rule(random):
    version, protocol = random.choice([4, 4, 6]), random.choice([None, "icmp", "tcp", "udp", "udp"])
    action = random.choice(["allow", "allow", "allow", "deny", "reject"])
    made = rule(action, protocol, id=f"r{random.getrandbits(48)}", ip_version=version)
    for field in ("source_ip_address", "destination_ip_address"):
        if random.random() < 0.3:
            made[field] = random.choice(PREFIXES[version])
    for field in ("source_port", "destination_port"):
        if protocol in ("tcp", "udp") and random.random() < 0.5:
            made[field] = "{}:{}".format(*sorted(random.choices(NUMBERS, k=2)))
    return made | ({"enabled": False} if random.random() < 0.1 else {})


def random_rules(random):
    """Rules that match no packet here spread the others over pages, and over many bundles."""
    rules = [random_rule(random) for _ in range(random.randint(2, 8))]
    for each in many(random.choice([0, 0, 300])):
        rules.insert(random.randint(0, len(rules)), each)
    return rules + [random_rule(random) | {"action": "allow"} for _ in range(2)]


def changed(random, world):
    rules = dict(world.rules)
    for key in random.sample(sorted(rules), random.randint(0, 3)):
        listed = random.choice([random_rules(random), rules[key], rules[key][::-1]])
        rules[key] = [random_rule(random), *listed[random.randint(0, 1) :]]
    groups = dict(world.groups)
    if random.random() < 0.4:
        groups[random.choice("ab")] = random.choice(["x", "y", None])
    listening = frozenset(random.sample(NUMBERS, 5)) if random.random() < 0.6 else world.listening
    return World(rules, groups, listening, random.choice([world.padding, 0, 300]))


def random_packets(random, count):
    """No two of them could be taken for one connection."""
    packets = {}
    while len(packets) < count:
        ends = random.choice([(A, B), (A, B), (A6, B6)])
        names, protocol = ("a", "b"), random.choice(["tcp", "udp", "udp", "icmp"])
        numbers = random.choices(NUMBERS, k=2) if protocol != "icmp" else [0, 0]
        key, way = (ends, protocol, *numbers), random.choice([1, -1])
        packets[key] = Packet(*names[::way], *ends[::way], protocol, *numbers[::way])
    return sorted(packets.values())


@pytest.fixture(scope="module")
def switch():
    with Sandbox() as box, asyncio.Runner() as runner:
        yield Switch(box, runner.run)


def passing(switch, packets):
    return {probe[2] for probe in switch.passing([packet.probe for packet in packets])}


def start(switch, document):
    stepper = switch.start_afresh(256)
    stepper.submit(document)
    stepper.plug(**{id_: switch.ofports[id_] for id_ in ("a", "b")})
    stepper.finish()
    return stepper


def run_changes(switch, seed, changes):
    random, tally = Random(seed), Counter()
    rules = {(id_, way): random_rules(random) for id_ in "xy" for way in ("ingress", "egress")}
    world = World(rules, {"a": "x", "b": "y"}, frozenset(NUMBERS))
    packets, stepper = random_packets(random, 80), start(switch, world.document())
    worlds = [world]
    for _ in range(changes):
        world = changed(random, world)
        worlds.append(world)
        stepper.submit(world.document(), prune=True)
        for _ in range(random.choice([1, 3, 1000])):
            if stepper.busy and stepper.step(150):
                assert passing(switch, packets) <= allowed(worlds, packets), f"seed {seed}"
                tally["bundles"] += 1
        if not stepper.busy:
            worlds, expected = [world], allowed([world], packets)
            assert passing(switch, packets) == expected, f"seed {seed}"
            tally.update(passed=len(expected), dropped=len(packets) - len(expected))
    stepper.finish()
    assert switch.differences(stepper) == {}
    return tally


def test_no_bundle_passes_more_than_the_old_or_the_new_policy(switch):
    tally = sum((run_changes(switch, seed, 8) for seed in range(2)), Counter())
    assert min(tally[key] for key in ("bundles", "passed", "dropped")) > 20


def secured(*numbers, padding=0):
    rules = [allow("ingress", "udp", number) for number in numbers]
    return group("g", *rules, *many_rules(padding)), open_group(), port("a", "g"), port("b", "open")


def to_a(number):
    return Packet("b", "a", B, A, "udp", 4000, number)


@pytest.mark.parametrize("size", [0, 2000], ids=["small", "large"])
def test_a_change_interrupts_nothing_that_both_policies_allow(switch, size):
    def denying(number):
        """The ingress policy is in long before the egress one."""
        rules = [rule("deny", "udp", number), *ANYTHING, *many(size, number * 1000)]
        return firewall("a", ingress=rules[: 3 + size // 5], egress=rules)

    stepper = start(switch, state(*secured(20, 21, 25), *denying(21)))
    stepper.submit(state(*denying(25)))
    seen = []
    while stepper.busy:
        stepper.step()
        seen.append({packet.port for packet in passing(switch, map(to_a, (20, 21, 25)))})
    switched = seen.index({20, 21})
    assert seen == [{20, 25}] * switched + [{20, 21}] * (len(seen) - switched)
    assert (switched > 4) if size else (switched == 0)


def test_a_new_deny_holds_before_the_security_group_opens_up(switch):
    stepper = start(switch, state(*secured(20), *firewall("a", ingress=ANYTHING)))
    rules = [rule("deny", "udp", 21), *many(2000), *ANYTHING]
    stepper.submit(state(*firewall("a", ingress=rules)))
    stepper.step()
    stepper.submit(state(*secured(20, 21)))
    while stepper.busy:
        stepper.step()
        assert not passing(switch, [to_a(21)])
    assert passing(switch, [to_a(20)])


def test_a_deny_stays_until_the_security_group_has_closed(switch):
    denying = firewall("a", ingress=[rule("deny", "tcp"), *ANYTHING])
    stepper = start(switch, state(*secured(20, padding=1000), *denying))
    stepper.submit(state(*secured(20)), prune=True)
    packets = [to_a(number)._replace(protocol="tcp") for number in range(10_000, 11_000, 50)]
    while stepper.busy:
        stepper.step()
        assert passing(switch, [to_a(20), *packets]) == {to_a(20)}


def test_one_more_rule_or_port_costs_the_same_in_a_long_policy():
    stepper, rules = Stepper(), many(3000)
    ports = *secured(20), port("c", "open")
    stepper.submit(state(*ports, *firewall("a", ingress=rules)))
    stepper.plug(a=1, b=2, c=3)
    sizes = stepper.finish()
    assert len(sizes) < 25
    assert max(sizes) <= 500 + 500  # A chunk, or the first bundle with the fixed flows.
    for place in (0, 1500, 3000):
        rules.insert(place, rule("deny", "tcp", 7, id=f"new-{place}"))
        stepper.submit(state(*firewall("a", ingress=rules)))
        assert sum(stepper.finish()) < 2 * 256
    stepper.submit(state(*firewall("a", "c", ingress=rules)))
    assert sum(stepper.finish()) < 15
    assert stepper.flows == stepper.fresh_compile()


def test_a_policy_with_too_many_flows_closes_only_its_ports(monkeypatch):
    monkeypatch.setattr("portwright.features.fwaas.pages.MAX_FLOWS", 2000)
    wide = many(300) + [
        rule("allow", "tcp", "1:65534", source_port="1:65534", id=f"wide-{n}") for n in range(3)
    ]
    stepper = Stepper()
    stepper.submit(state(*secured(20), *firewall("a", ingress=wide)))
    stepper.plug(a=1, b=2)
    stepper.finish()
    assert (stepper.phase("a"), stepper.phase("b")) == ("error", "complete")
    assert len(stepper.flows) < 900
    assert "needs more than 2,000 flows" in stepper.planner.ports["a"].error
