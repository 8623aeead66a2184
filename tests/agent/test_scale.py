"""Work follows the change, and floods reach everyone: counted in flows and receivers."""

import pytest

from portwright.policy.lookups import SHARED_LOOKUPS
from portwright.testing import frames
from tests.support.host import Host
from tests.support.states import (
    ROUTER,
    R,
    address_group,
    allow,
    both_families,
    deny,
    distant_port,
    endpoint,
    group,
    many_rules,
    pairs,
    port,
)


def flows_changed(host, *objects):
    def compiled():
        return {flow for flow in host.box.flows() if "hard_timeout" not in flow}

    before = compiled()
    host.change(*objects)
    return len(before ^ compiled())


def test_one_more_port_adds_as_many_flows_at_10_rules_as_at_10_000(sandbox):
    host, added = Host(sandbox), []
    for rules in (10, 10_000):
        host.load(group("g", *many_rules(rules)), port("a", "g"))
        added.append(flows_changed(host, port("b", "g")))
        last = [frames.tcp(R, endpoint(2), 10_000 + rules + step) for step in (-1, 0)]
        assert [host.passes(ROUTER, frame) for frame in last] == [True, False]
    assert 0 < added[0] == added[1] < 40


def test_one_more_member_or_rule_is_one_flow_however_many_there_are(sandbox):
    ids = [f"p{n}" for n in range(50)]
    host = Host(sandbox, ports=(ROUTER, *ids))
    for ports, rules, members in ((2, 1, 3), (50, 20, 2000)):
        listed = many_rules(rules + 1, remote_group_id="peers")
        host.load(
            group("peers"),
            group("g", *listed[:-1]),
            *(port(id_, "g", number=n) for n, id_ in enumerate(ids[:ports], 1)),
            *(distant_port(f"m{n}", "peers", number=1000 + n) for n in range(members)),
        )
        newcomer = endpoint(5000)
        probe = frames.tcp(R._replace(ip=newcomer.ip), endpoint(ports), 10_000)
        assert not host.passes(ROUTER, probe)
        member = distant_port("new", "peers", number=5000, fixed_ips=[{"ip_address": newcomer.ip}])
        assert flows_changed(host, member) == 1
        assert host.passes(ROUTER, probe)
        assert flows_changed(host, group("g", *listed)) == 1


def heavy_group():
    """As many lookups as eight ports can share, both ways. Only the very last admits VRRP."""
    remotes = [f"s{n:03}" for n in range((SHARED_LOOKUPS - 2) // 2 - 1)]
    rules = [
        allow(direction, "udp", 9, remote_address_group_id=remote)
        for remote in remotes
        for direction in ("ingress", "egress")
    ]
    rules += (allow(d, "vrrp", remote_address_group_id="z") for d in ("ingress", "egress"))
    addresses = (address_group(remote, "10.0.0.0/8") for remote in remotes)
    return group("heavy", *rules, stateful=False), *addresses, address_group("z", "0.0.0.0/0")


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_arp_and_allowed_multicast_reach_all_of_500_ports_with_costly_rules(sandbox):
    ids = [f"p{n}" for n in range(501)]
    host = Host(sandbox, ports=(*ids, "closed"))
    ports = (port(id_, "heavy", number=n) for n, id_ in enumerate(ids, 1000))
    host.load(*heavy_group(), *ports, port("closed", number=9))
    sender, others = endpoint(1000), set(ids[1:])
    assert host.send("p0", frames.arp(sender, R)) == {*others, "closed"}
    assert host.send("p0", frames.ip(sender, frames.multicast("224.0.0.18"), 112, b"1")) == others
    assert host.send("p0", frames.ip(sender, frames.multicast("224.0.0.18"), 113, b"1")) == set()


def test_a_flood_within_one_chunk_fits_the_budget_of_its_sender(sandbox):
    ids = [f"p{n}" for n in range(8)]
    host = Host(sandbox, ports=ids)
    host.load(*heavy_group(), *(port(id_, "heavy", number=n) for n, id_ in enumerate(ids, 1)))
    flood = frames.ip(endpoint(1), frames.multicast("224.0.0.18"), 112, b"1")
    assert host.send("p0", flood) == set(ids[1:])


@pytest.mark.parametrize(
    "config",
    [
        "",
        "[firewall]\npermitted_ethertypes = [0x4008, 0x8100]\nstrict_tcp = true\n"
        "filter_multicast = false",
    ],
    ids=["defaults", "settings"],
)
def test_a_restarted_agent_finds_every_kind_of_flow_as_it_would_write_it(sandbox, config):
    host = Host(sandbox, config=config)
    rules = both_families(
        allow("ingress", "tcp", 1, 65534, remote_group_id="g"),
        allow("egress", "sctp", 5, remote_address_group_id="s"),
        allow("egress", "udp", 53, remote_group_id="g"),
        allow("ingress", "icmp", 3, 0),
        deny("ingress", "icmp", 0),
        deny("egress", "gre"),
        allow("egress"),
    )
    host.load(
        address_group("s", "0.0.0.0/0", "::/0", "192.0.2.0/24", "2001:db8::1"),
        group("g", *rules, apply_to="all"),
        group("stateless", stateful=False),
        port("a", "g", **pairs("0.0.0.0/0", "::/0", "10.9.0.0/16", mac="02:00:00:00:00:01")),
        port("b", "stateless"),
        port("c", port_security_enabled=False),
    )
    before = sandbox.flows()
    host.agent.stop()
    host.agent.start()
    host.settle()
    takeovers = [line for line in host.agent.log.splitlines() if "in control" in line]
    assert len(takeovers) == 2
    assert "after 0 changes" in takeovers[1]
    assert sandbox.flows() == before
