"""Random sequences of changes, with real packets after every single bundle.

New changes arrive while the queue is unfinished. Two things must hold for each port and direction:
nothing passes that the newest policy denies, and what a complete port has passed goes on passing
for as long as its policy allows it. While a large revocation is under way, the policies since its
start count as well. With the queue empty, the switch is exactly the policy.
"""

import asyncio
import json
from collections import Counter
from copy import deepcopy
from itertools import product
from random import Random

import pytest
from hypothesis import given, settings

from portwright.agent.switch.compare import compare_flows
from portwright.agent.switch.writer import write
from portwright.openflow import Connection, delete_flows
from portwright.policy import Clause, parse_mac, parse_prefix
from portwright.testing import Sandbox
from tests.support import generating
from tests.support.evaluator import TIERS, Evaluator, is_trusted
from tests.support.generating import GROUPS, LOCAL, RANDOM, SEEDED
from tests.support.states import ROUTER, R
from tests.support.stepper import Stepper


class Switch:
    def __init__(self, box, run):
        box.add_bridge()
        self.box, self.run = box, run
        ids = (*LOCAL, ROUTER)
        self.wires = dict(zip(ids, box.add_wires(ids), strict=True))
        self.ofports = {id_: wire.ofport for id_, wire in self.wires.items()}
        self.connection = run(Connection.open(box.rundir / f"{box.bridge}.mgmt"))

    def start_afresh(self, cap):
        self.run(self.connection.commit([delete_flows()]))
        return Stepper(lambda update, layout: self.run(write(self.connection, update, layout)), cap)

    def passing(self, probes):
        """The probes that arrive, each as the first packet of its connection."""
        self.box.settle()
        self.box.appctl("dpctl/flush-conntrack")
        found = self.box.delivered_each((self.wires[s], frame) for s, _, _, frame in probes)
        return {p for p, wires in zip(probes, found, strict=True) if self.wires[p[1]] in wires}

    def differences(self, stepper):
        present = self.run(self.connection.dump_flows())
        return compare_flows(stepper.fresh_compile(), present, stepper.manager.layout).update.flows


@pytest.fixture(scope="module")
def switch():
    with Sandbox() as box, asyncio.Runner() as runner:
        switch = Switch(box, runner.run)
        yield switch
        switch.connection.close()


def probes_for(random, state):
    """(sender, receiver, packet, frame), each between the router and one port's own MAC."""
    owners = {port["mac_address"]: port["id"] for port in state["ports"] if port["id"] != "far"}
    return [
        (sender, owners[packet.dst_mac], packet, generating.frame_of(packet))
        for sender, packet in generating.random_probes(random, state, 250)
        if packet.dst_mac in owners and (sender == ROUTER) != (packet.dst_mac == R.mac)
    ]


def changed(random, state):
    """The state with one thing different. Groups keep their kind, but for one change of all."""
    state = deepcopy(state)
    groups, group = state["security_groups"], random.choice(state["security_groups"])
    rules = group["security_group_rules"]
    index = random.choice([i for i, port in enumerate(state["ports"]) if port["id"] != ROUTER])
    port = state["ports"][index]
    own = [g for g in groups if g["id"] in port["security_groups"]]
    alike = [g["id"] for g in groups if g["stateful"] == (*own, group)[0]["stateful"]]
    match random.randrange(13):
        case 0 | 1:
            added = (generating.random_rule(random, denies=0.1) for _ in range(6))
            rules += [*added, *rules[:1]]
            random.choice(rules)["provider"] = True
        case 2:
            del rules[random.randrange(len(rules) + 1) :]
        case 3:
            rules[:2] = [generating.random_rule(random) for _ in range(3)]
        case 4 | 11 if len(own) > 1:  # Rules move, so what they allow may not blink.
            giver, taker = (each["security_group_rules"] for each in random.sample(own, 2))
            taker += giver
            giver.clear()
        case 5:
            group["tier"] = random.choice(TIERS)
        case 6:
            group |= {"apply_to": random.choice((None, "all")), "provider": random.random() < 0.5}
        case 7:
            state["ports"][index] = generating.random_port(random, port["id"], alike)[1]
        case 8:
            state["address_groups"][0] = generating.random_addresses(random, "s1")[1]
        case 9:
            port["security_groups"] = port["security_groups"][1:]
        case 10 if random.random() < 0.3:
            for each in groups:
                each["stateful"] = not each["stateful"]
        case _:
            gained = random.sample(alike, min(2, len(alike)))
            port["security_groups"] = sorted({*port["security_groups"], *gained})
    return state


def sequence(random, stepper, state, ofports, events):
    """Drives the stepper, and yields the state after each bundle."""
    stepper.submit(state)
    stepper.plug(**{ROUTER: ofports[ROUTER], "a": ofports["a"]})
    for _ in range(events):
        for _ in range(random.choice((1, 1, 1, 2, 3))):
            id_ = random.choice(LOCAL)
            if random.random() < (0.1 if stepper.devices.get(id_) else 0.6):
                stepper.plug(**{id_: None if stepper.devices.get(id_) else ofports[id_]})
            else:
                state = changed(random, state)
                stepper.submit(state)
        for _ in range(random.choice((1, 1, 2, 3, 8))):
            if stepper.busy:
                stepper.step(flows=random.choice((0, 3, 20, 100)))
                yield state
    while stepper.busy:
        stepper.step(flows=40)
        yield state


def check_sequence(switch, random, events, tally):
    stepper = switch.start_afresh(cap=random.choice((3, 20, 256)))
    stepper.planner.revocation_step = random.choice((1, 4, 250))
    first = generating.random_state(random)
    probes, kept, old, tolerated = probes_for(random, first), set(), None, set()
    for state in sequence(random, stepper, first, switch.ofports, events):
        evaluator = Evaluator(state, kernel=switch.box.datapath == "system")
        plugged = (p for p in probes if stepper.devices.get(p[0]) and stepper.devices.get(p[1]))
        allowed = {p for p in plugged if p[1] in evaluator.receivers(p[0], p[2])}
        passing = switch.passing(probes)
        story = f"from {json.dumps(old)}\nto {json.dumps(state)}"
        tolerated = tolerated | allowed if stepper.planner.is_revoking else allowed
        extra = [probe[:3] for probe in passing - tolerated]
        assert not extra, f"more than the policy passes: {extra}, {story}"
        assert not (kept & allowed) - passing, f"allowed traffic was interrupted, {story}"
        assert stepper.busy or passing == allowed, f"less than the policy passes, {story}"
        kept = {p for p in passing if stepper.phase(p[0]) == stepper.phase(p[1]) == "complete"}
        old = state
        tally["bundles"] += 1
        tally["amid a revocation"] += stepper.planner.is_revoking
        tally["behind the policy"] += passing != allowed
        tally["with a port in its provider phase"] += "provider" in map(stepper.phase, LOCAL)
    assert switch.differences(stepper) == {}


@pytest.mark.parametrize(
    "sequences",
    [12, pytest.param(150, marks=[pytest.mark.slow, pytest.mark.timeout(3600)])],
)
def test_no_bundle_on_the_way_opens_or_interrupts_anything(switch, sequences):
    tally = Counter()

    @settings(SEEDED, max_examples=sequences)
    @given(RANDOM)
    def check(random):
        check_sequence(switch, random, 25, tally)

    check()
    print(f"\n{sequences} sequences: {dict(tally)}")
    assert min(tally.values()) > tally["bundles"] / 20, "the queue is hardly ever behind"


@pytest.mark.slow
@settings(SEEDED, max_examples=40)
@given(RANDOM)
def test_any_sequence_ends_in_the_flows_of_a_fresh_compile(random):
    stepper, ofports = Stepper(), {id_: n for n, id_ in enumerate((*LOCAL, ROUTER), 1)}
    *_, state = sequence(random, stepper, generating.random_state(random), ofports, 40)
    assert stepper.flows == stepper.fresh_compile(), json.dumps(state)
    stepper.submit({}, prune=True)
    stepper.finish()
    assert stepper.flows == stepper.fresh_compile()
    assert not stepper.planner.tracker.groups.keys() & set(GROUPS)


class Tables:
    """What the batches have put into the switch, judged as the firewall's flows would."""

    def __init__(self, manager):
        self.ports, self.summaries, self.pieces = {}, {}, Counter()
        manager.update = self.update  # No flows are compiled, so many more sequences fit.
        manager.steps = lambda batch: [lambda: self.update(batch)]

    def update(self, batch):
        self.ports |= batch.ports
        self.summaries |= batch.groups
        self.pieces.update(batch.add)
        self.pieces.subtract(batch.remove)
        assert min(self.pieces.values(), default=0) >= 0
        self.pieces = +self.pieces

    def passing(self, questions):
        """Of the (port, direction, packet), those that a complete port's rules let through."""
        found = {}
        for piece in self.pieces:
            key = piece.rule_set if isinstance(piece, Clause) else (piece.remote, piece.direction)
            found.setdefault(key, []).append(piece)
        return {q for q in questions if self._passes(found, *q)}

    def _passes(self, found, id_, direction, packet):
        plugged = self.ports.get(id_)
        if plugged is None or plugged.port.provider_rules is not None:
            return False
        inward = direction == "ingress"
        mac, address = (packet.src_mac, packet.src) if inward else (packet.dst_mac, packet.dst)
        address = parse_prefix(address)
        for page in plugged.port.policy.lookups.pages:
            summary = self.summaries.get(page.group) if page.direction == direction else None
            pages = summary.pages(direction, page.action) if summary else []
            for rule_set in pages[page.number] if page.number < len(pages) else ():
                members = found.get((rule_set.remote, direction), ())
                is_member = rule_set.remote is None or any(
                    m.prefix.covers(address) and m.mac in (None, parse_mac(mac)) for m in members
                )
                if is_member and any(matches(c, packet, address) for c in found.get(rule_set, ())):
                    return page.allows
        return not plugged.port.policy.secured


def matches(clause, packet, address):
    if not clause.prefix.covers(address) or clause.protocol not in (None, packet.protocol):
        return False
    if clause.low is None:
        return True
    if packet.icmp:
        return clause.low == packet.icmp[0] and clause.high in (None, packet.icmp[1])
    return clause.low <= packet.ports[1] <= clause.high


def check_batches(random, tally):
    stepper, ofports = Stepper(), {id_: n for n, id_ in enumerate((*LOCAL, ROUTER), 1)}
    stepper.planner.revocation_step = random.choice((1, 2, 5, 250))
    tables, first = Tables(stepper.manager), generating.random_state(random)
    packets = [packet for _, packet in generating.random_probes(random, first, 40)]
    questions = list(product(LOCAL, ("ingress", "egress"), packets))
    kept, tolerated, old = set(), set(), None
    for state in sequence(random, stepper, first, ofports, 30):
        if state is not old:
            evaluator = Evaluator(state)
            ports = {id_: port for id_, port in evaluator.ports.items() if evaluator.is_up(port)}
            by_rules = {
                (id_, *rest)
                for id_, *rest in questions
                if id_ in ports
                and (is_trusted(ports[id_]) or evaluator.by_rules(ports[id_], *rest).allowed)
            }
        allowed = {question for question in by_rules if stepper.devices.get(question[0])}
        tolerated = tolerated | allowed if stepper.planner.is_revoking else allowed
        passing = tables.passing(questions)
        story = f"from {json.dumps(old)}\nto {json.dumps(state)}"
        assert not passing - tolerated, f"more than the policy passes, {story}"
        lost = {q for q in (kept & allowed) - passing if stepper.phase(q[0]) == "complete"}
        assert not lost, f"allowed traffic was interrupted, {story}"
        assert stepper.busy or passing == allowed, f"less than the policy passes, {story}"
        kept, old = passing, state
        tally["bundles"] += 1
        tally["amid a revocation"] += stepper.planner.is_revoking


@pytest.mark.parametrize("page_size", [100, 1])
@pytest.mark.parametrize(
    "sequences",
    [5, pytest.param(300, marks=[pytest.mark.slow, pytest.mark.timeout(3600)])],
)
def test_no_batch_of_a_revocation_opens_or_interrupts_anything(monkeypatch, sequences, page_size):
    monkeypatch.setattr("portwright.policy.groups.PAGE_SIZE", page_size)
    tally = Counter()
    for seed in range(sequences):
        print(f"seed {seed}")
        check_batches(Random(seed), tally)
    print(dict(tally))
    assert tally["amid a revocation"] > tally["bundles"] / 20
