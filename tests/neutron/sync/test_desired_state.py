"""What the engine is shown, and when."""

import pytest

from portwright.agent.dataplane.resolve import resolve
from portwright.model import Rule, SecurityGroup
from portwright.neutron.rpc.objects import (
    EARLY,
    GROUP,
    IN_GROUP,
    NETWORK,
    OF_GROUP,
    PORT,
    RULE,
    STATELESS,
    Query,
    members_of,
    rules_of,
)
from portwright.policy import PolicyError, PolicyIndex
from tests.neutron.objects import (
    CONFIG,
    HERE,
    Host,
    binding,
    group,
    level,
    network,
    port,
    resource,
    rule,
    segment,
)


def why_closed(host, id_):
    policy_index = PolicyIndex(host.state)
    try:
        resolve(host.state.ports[id_], policy_index)
    except PolicyError as error:
        return str(error)
    return None


def is_local(host, id_):
    return id_ in host.state.ports and CONFIG.is_local(host.state.ports[id_])


def test_a_new_port_has_its_early_rules_before_the_rest_and_is_whole_only_with_its_members():
    rules = rule("out", direction="egress"), rule("in", remote_group_id="peers")
    host = Host(network(), group(), *rules, port("b", host="there", groups=["peers"]))
    host.push(port("a"))
    host.sync(withhold=[NETWORK, OF_GROUP])
    assert not is_local(host, "a")

    host.sync(withhold=[OF_GROUP])
    web = host.state.security_groups["web"]
    assert (web.partial, [r.id for r in web.rules], why_closed(host, "a")) == (True, ["out"], None)

    host.sync(withhold=[IN_GROUP])
    assert host.state.security_groups["web"].partial
    host.sync()
    assert not host.state.security_groups["web"].partial
    assert host.state.ports["b"].security_groups == ("peers",)
    assert "peers" in host.state.security_groups


def test_a_new_port_is_wired_before_anything_is_known_of_its_groups():
    host = Host(network(), group(), rule("out", direction="egress"))
    host.push(port("a"))
    host.sync(withhold=[GROUP, RULE])
    assert (why_closed(host, "a"), host.desired.is_reportable("a")) == (None, False)
    assert host.state.security_groups["web"] == SecurityGroup("web", partial=True)

    host.sync(withhold=["id", OF_GROUP])
    assert host.desired.is_reportable("a")
    assert [r.id for r in host.state.security_groups["web"].rules] == ["out"]


def test_a_port_whose_early_rules_are_overdue_may_be_reported():
    host = Host(network(), group())
    host.push(port("a"))
    host.sync(withhold=[GROUP, RULE])
    host.cache.mark_overdue(host.cache.due())
    host.sync(withhold=[GROUP, RULE])
    assert host.desired.is_reportable("a")


def test_a_group_is_whole_without_the_call_that_loads_its_rules_again():
    host = Host(network(), group(name="front"), rule("r"), port("first", groups=[]))
    host.push(port("a"))
    host.sync(withhold=["id"])
    web = host.state.security_groups["web"]
    assert (web.partial, len(web.rules), web.name) == (False, 1, "")
    host.sync()
    assert host.state.security_groups["web"].name == "front"


def test_rules_are_held_back_until_it_is_known_whether_they_are_stateful():
    rules = rule("out", direction="egress")
    host = Host(network(), group(stateful=False), rules, port("first", groups=[]))
    host.push(port("a"))
    host.sync(withhold=[GROUP])
    assert host.state.security_groups["web"].rules == ()
    host.sync(withhold=["id"])
    web = host.state.security_groups["web"]
    assert (web.stateful, len(web.rules)) == (False, 1)


@pytest.mark.parametrize(("action", "wired"), [("deny", True), ("allow", False)])
def test_a_port_waits_to_know_if_it_is_stateful_only_where_the_operator_allows(action, wired):
    host = Host(network(), group(stateful=False))
    ours = SecurityGroup("ours", apply_to="all", rules=(Rule("egress", action=action),))
    host.desired.impose([ours])
    host.push(port("a"))
    host.sync(withhold=[GROUP, RULE])
    assert (is_local(host, "a"), host.state.security_groups["ours"]) == (wired, ours)
    host.sync(withhold=[EARLY, OF_GROUP])
    assert is_local(host, "a")


def test_a_second_stateless_group_does_not_close_a_new_port_while_it_is_fetched():
    host = Host(network(), group(stateful=False), group("new", stateful=False), port("a"))
    host.push(port("b", groups=["web", "new"]))
    host.sync(withhold=[GROUP, STATELESS])
    assert "b" not in host.state.ports
    host.sync()
    assert why_closed(host, "b") is None


def test_a_large_remote_group_arrives_in_chunks_and_holds_up_no_port_and_no_revocation():
    crowd = [port(f"m{n}", host="there", groups=["crowd"]) for n in range(1000)]
    rules = rule("r", "big", remote_group_id="crowd"), rule("own", remote_group_id="web")
    ports = port("a"), port("b", host="there")
    host = Host(network(), group(), group("big"), *ports, *rules, *crowd)
    host.push(port("c", groups=["big"]))
    assert len(host.sync().put) < 500
    host.push(port("d"))
    host.push(port("b"), deleted=True)
    host.push(port("m999"), deleted=True)
    change = host.sync()
    assert ("ports", "b") in change.remove
    assert (is_local(host, "d"), host.state.security_groups["big"].partial) == (True, True)
    while host.desired.has_work:
        host.sync()
    assert (len(host.state.ports), host.state.security_groups["big"].partial) == (1002, False)


def test_a_live_port_keeps_its_old_group_until_the_new_one_is_whole_but_loses_one_at_once():
    host = Host(network(), group(), group("new"), rule("r", "new"), port("a"))
    host.push(port("a", 2, groups=["new"]))
    assert not host.sync(withhold=[OF_GROUP])
    host.sync()
    assert host.state.ports["a"].security_groups == ("new",)
    host.push(port("a", 3, groups=[]))
    host.sync(withhold=[OF_GROUP])
    assert host.state.ports["a"].security_groups == ()


def test_one_more_member_is_one_more_object_and_a_stranger_is_none():
    crowd = [port(f"m{n}", host="there") for n in range(50)]
    host = Host(network(), group(), rule("r", remote_group_id="web"), port("a"), *crowd)
    host.push(port("new", host="there"), port("stranger", host="there", groups=["other"]))
    assert [value.id for value in host.sync().put] == ["new"]


def test_all_that_a_port_needed_goes_with_it_but_for_the_operators_groups():
    others = rule("r", remote_group_id="peers"), port("b", host="there", groups=["peers"])
    host = Host(network(), group(), port("a"), *others)
    host.desired.impose([SecurityGroup("ours", apply_to="all")])
    host.push(port("a"), deleted=True)
    host.sync()
    host.sync()
    assert [value.id for value in host.state] == ["ours"]
    assert len(host.cache) == 0


@pytest.mark.parametrize("setting", [{"provider_groups": {"web"}}, {"provider_projects": {"ops"}}])
def test_provider_groups_are_fetched_before_any_port_needs_them(setting):
    host = Host(network(), group(project_id="ops"), group("plain"), rule("r"), **setting)
    assert host.cache.is_answered(rules_of("web"))
    host.push(port("a", groups=["web", "plain"]))
    host.sync(withhold=[OF_GROUP])
    groups = host.state.security_groups
    assert (groups["web"].provider, groups["web"].partial) == (True, False)
    assert not groups["plain"].provider


@pytest.mark.parametrize(
    ("fields", "plugged", "local"),
    [
        ({"host": ""}, True, False),
        ({"host": "there"}, True, False),
        ({"bindings": [binding(HERE, vif_type="unbound")], "binding_levels": []}, True, False),
        ({"bindings": [binding(HERE, vif_type="hw_veb")]}, False, False),
        ({"host": "there", "device_owner": "network:ha_router_replicated_interface"}, True, True),
        ({"host": "there", "device_owner": "network:dhcp"}, False, False),
        (
            {"host": "there", "bindings": [binding("there", profile={"migrating_to": HERE})]},
            False,
            True,
        ),
        (
            {
                "bindings": [binding("there"), binding(HERE, "INACTIVE")],
                "binding_levels": [level("there"), level(HERE)],
            },
            False,
            True,
        ),
        (
            {"host": "there", "bindings": [binding("there"), binding(HERE, "INACTIVE", "unbound")]},
            True,
            False,
        ),
    ],
)
def test_which_ports_are_this_hosts(fields, plugged, local):
    host = Host(network(), group(), port("a", **fields))
    host.desired.set_device("a", present=plugged)
    host.sync()
    assert is_local(host, "a") == local


def test_a_network_has_its_last_levels_segment_and_follows_a_new_vlan_id():
    def vlan(number):
        return segment(
            "low", network_type="vlan", physical_network="physnet", segmentation_id=number
        )

    host = Host(
        network(), group(), port("a", binding_levels=[level(HERE, vlan(5), 1), level(HERE)])
    )
    assert host.state.networks["net"].segmentation_id == 5
    host.push(network(2, segments=[segment(), vlan(6)]))
    host.sync()
    assert host.state.networks["net"].segmentation_id == 6


def test_each_vlan_of_a_network_has_a_network_object_and_keeps_it_over_a_restart():
    def on_vlan(id_, number):
        fields = {"network_type": "vlan", "physical_network": "physnet", "segmentation_id": number}
        return port(id_, binding_levels=[level(HERE, segment(f"s{number}", **fields))])

    def vlans():
        ports, networks = host.state.ports.values(), host.state.networks
        assert networks.keys() == {port.broadcast_domain for port in ports}
        return {port.id: networks[port.broadcast_domain].segmentation_id for port in ports}

    host = Host(network(), group(), first := on_vlan("b", 6))
    host.push(on_vlan("a", 5))
    assert "b" not in [value.id for value in host.sync().put]
    assert vlans() == {"a": 5, "b": 6}
    host.restart()
    assert not host.sync()
    host.push(first, deleted=True)
    host.sync()
    assert vlans() == {"a": 5}


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"device_owner": "network:router_interface_distributed"}, "DVR"),
        (
            {"bindings": [binding(HERE, details={"bridge_name": "tbr-1"})]},
            "a trunk, and no loaded feature claims it",
        ),
        (
            {"network_id": "stt", "binding_levels": [level(HERE, segment(network_type="stt"))]},
            "stt networks",
        ),
        ({"network_id": "pvlan"}, "private VLANs"),
        ({"binding_levels": [level(HERE, segment("other"))]}, "second segment"),
        ({"mac_address": "nonsense"}, "mac_address"),
    ],
)
def test_what_we_cannot_do_closes_one_port_by_name(fields, name):
    networks = network(), resource("Network", "stt"), resource("Network", "pvlan", pvlan=True)
    host = Host(*networks, group(), port("good"))
    host.push(port("bad", **fields))
    host.sync()
    assert name in why_closed(host, "bad")
    assert why_closed(host, "good") is None


@pytest.mark.parametrize(
    ("of_network", "of_port", "warning"),
    [
        ({"qinq": True}, {}, "QinQ"),
        ({"vlan_transparent": True}, {}, "VLAN transparency"),
        ({"mtu": 70_000}, {}, "MTU"),
        ({}, {"hints": {"openvswitch": {}}}, "hints"),
        ({"name": "a\0b", "mtu": 1400}, {"name": "a\0b"}, None),
    ],
)
def test_what_filters_nothing_leaves_the_port_working(of_network, of_port, warning):
    host = Host(network(**of_network), group(), port("a", **of_port))
    assert why_closed(host, "a") is None
    (made,) = host.state.networks.values()
    found = made.warning or host.state.ports["a"].warning
    assert warning in found if warning else (found, made.mtu) == (None, 1400)


@pytest.mark.parametrize(
    "fields",
    [
        {"bindings": "x"},
        {"fixed_ips": [1]},
        {"security_group_ids": 7},
        {"security_group_ids": [1, "a"]},
    ],
)
def test_a_malformed_port_harms_only_itself(fields):
    host = Host(network(), group(), rule("r", remote_group_id="web"), port("good"))
    host.desired.push(port("bad", **fields), deleted=False)
    host.sync()
    assert why_closed(host, "good") is None
    assert not is_local(host, "bad") or why_closed(host, "bad")


def test_a_live_port_stays_while_the_server_binds_it_again():
    host = Host(network(), group(), rule("r"), port("a"))
    again = binding(HERE, vif_type="unbound", profile={"migrating_to": "there"})
    host.push(port("a", 2, bindings=[again], binding_levels=[]))
    assert not host.sync()

    host.push(port("a", 3, bindings=[binding("", vif_type="unbound")], binding_levels=[]))
    host.sync()
    assert not is_local(host, "a")


def restart(host, refused):
    """A new agent on the same stored state, whose server cannot answer one query."""
    host.restart()
    host.desired.set_device("a", present=True)
    host.refusing = {refused}
    host.sync()
    host.refusing = set()


def test_stored_members_stand_until_the_server_can_list_them():
    member = port("b", host="there", groups=["peers"])
    host = Host(network(), group(), rule("r", remote_group_id="peers"), port("a"), member)
    restart(host, members_of("peers"))
    assert "b" in host.state.ports

    host.database.remove(member)
    host.cache.invalidate(host.cache.failed)
    host.sync()
    assert "b" not in host.state.ports


@pytest.mark.parametrize("deleted", [True, False])
def test_a_member_that_is_heard_to_leave_goes_though_the_server_cannot_list_the_rest(deleted):
    members = [port(id_, host="there", groups=["peers"]) for id_ in "bc"]
    host = Host(network(), group(), rule("r", remote_group_id="peers"), port("a"), *members)
    restart(host, members_of("peers"))
    host.push(port("b", 2, host="there", groups=[]), deleted=deleted)
    host.sync()
    assert host.state.ports.keys() == {"a", "c"}


def test_a_stored_port_that_the_server_cannot_send_shows_why():
    host = Host(network(), group(), port("a"))
    restart(host, Query(PORT, "a"))
    assert "Neutron cannot send" in why_closed(host, "a")

    host.cache.invalidate(host.cache.failed)
    host.sync()
    assert why_closed(host, "a") is None


def test_taking_a_port_down_does_not_wait_for_its_new_group():
    host = Host(network(), group(), group("new"), rule("r", "new"), port("a"))
    host.push(port("a", 2, groups=["web", "new"]))
    host.sync(withhold=[OF_GROUP])
    assert host.state.ports["a"].security_groups == ("web",)

    host.push(port("a", 3, groups=["web", "new"], admin_state_up=False))
    host.sync(withhold=[OF_GROUP])
    assert not host.state.ports["a"].admin_state_up
