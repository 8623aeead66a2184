"""The desired state follows changes one by one: with the same result as a fresh start, and with
work that does not grow with the host."""

import random
import sys

import pytest

from portwright.features.qos.neutron import QosAdapter
from portwright.neutron.rpc.objects import EARLY, GROUP, IN_GROUP, NETWORK, OF_GROUP, PORT, RULE
from tests.neutron.objects import HERE, Host, group, network, port, resource, rule, wire

GROUPS, POLICIES = ("web", "db", "ops"), (None, "gold", "iron")


def any_change(dice, revision):
    """A new version of some object. A rule never changes, so each has an id of its own."""
    remotes = {}, {"remote_group_id": dice.choice(GROUPS)}, {"remote_address_group_id": "list"}
    mark = wire("QosDscpMarkingRule", dscp_mark=dice.choice([8, 26]))
    address = wire("AddressAssociation", address=f"10.9.{revision % 256}.0/24")
    a_port = port(
        f"p{dice.randrange(6)}-{revision // 40}",
        revision,
        host=dice.choice([HERE, HERE, "there"]),
        groups=dice.sample(GROUPS, dice.randrange(3)),
        qos_policy_id=dice.choice(POLICIES),
        admin_state_up=dice.random() > 0.1,
    )
    others = (
        rule(f"r{revision}", dice.choice(GROUPS), **dice.choice(remotes)),
        network(revision, qos_policy_id=dice.choice(POLICIES), mtu=1400 + revision),
        resource("QosPolicy", dice.choice(POLICIES[1:]), revision, rules=[mark]),
        resource("AddressGroup", "list", revision, addresses=[address]),
    )
    return a_port if dice.random() < 0.5 else dice.choice(others)


def settled(host):
    while host.sync() or host.desired.has_work:
        pass
    return set(map(repr, host.state))


@pytest.mark.parametrize("seed", range(24))
def test_any_sequence_of_pushes_late_replies_and_losses_ends_as_a_fresh_start_does(seed):
    dice, deleted = random.Random(seed), set()
    host = Host(network(), *map(group, GROUPS), features=[QosAdapter])
    slow = [EARLY, GROUP, IN_GROUP, NETWORK, OF_GROUP, PORT, RULE, "QosPolicy", "AddressGroup"]
    loses = seed % 2
    for revision in range(2, 120):
        mortal = [each for each in host.database if each.type in (PORT, RULE)]
        is_deletion = mortal and dice.random() < 0.2
        changed = dice.choice(mortal) if is_deletion else any_change(dice, revision)
        if changed.id not in deleted:
            deleted.update([changed.id] if is_deletion else ())
            host.push(changed, deleted=is_deletion, lost=loses and dice.random() < 0.2)
        if dice.random() < 0.6:
            host.sync(withhold=dice.sample(slow, dice.randrange(4)))
    if loses:
        host.cache.invalidate()
    assert settled(host) == settled(Host(*host.database, features=[QosAdapter]))


def lines_run(action):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return count


def crowded(size):
    """`size` local ports, each with a group of its own that names `web`, and as many members."""
    database = [network(qos_policy_id="gold"), resource("QosPolicy", "gold"), group()]
    for n in range(size):
        database += group(f"g{n}"), rule(f"r{n}", f"g{n}", remote_group_id="web")
        database += port(f"local{n}", groups=["web", f"g{n}"]), port(f"m{n}", host="there")
    return Host(*database, features=[QosAdapter])


@pytest.fixture(scope="module")
def hosts():
    return crowded(5), crowded(150)


@pytest.mark.parametrize(
    ("pushed", "deleted"),
    [
        (port("new"), False),
        (port("local1", 2, groups=["web", "g1"], status="ACTIVE"), False),
        (port("local2"), True),
        (port("member", host="there"), False),
        (port("m1"), True),
        (port("stranger", host="there", groups=["other"]), False),
        (rule("more", "g3"), False),
    ],
    ids=["port", "status", "port gone", "member", "member gone", "stranger", "rule"],
)
def test_one_more_push_runs_as_many_lines_on_a_crowded_host(hosts, pushed, deleted):
    def follow(host):
        host.desired.push(pushed, deleted=deleted)
        host.desired.update()
        assert not host.cache.due()
        host.state.apply(host.desired.change(host.state))

    few, many = (lines_run(lambda host=host: follow(host)) for host in hosts)
    assert many <= few * 1.1
