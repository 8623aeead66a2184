import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from portwright.model import (
    AddressGroup,
    Change,
    Network,
    Port,
    QosPolicy,
    Rule,
    Scope,
    SecurityGroup,
    State,
    check_change,
    key_of,
)

MAC, OTHER_MAC = "fa:16:3e:00:00:01", "fa:16:3e:00:00:02"
NETWORK = Network("n", "", "", "vlan", "phys", 7, qos_policy_id="nq")
WEB = SecurityGroup(
    "web",
    apply_to=Scope(networks=("scoped",)),
    rules=(Rule("ingress", remote_group_id="peer"), Rule("egress", remote_address_group_id="a")),
)
PORT = Port("p", "n", MAC, security_groups=("web", "db"), qos_policy_id="pq")
USED = {
    Network("scoped"): "security group 'web', apply_to.networks",
    SecurityGroup("peer"): "security group 'web', security_group_rules[0].remote_group_id",
    AddressGroup("a"): "security group 'web', security_group_rules[1].remote_address_group_id",
    QosPolicy("nq"): "network 'n', qos_policy_id",
    QosPolicy("pq"): "port 'p', qos_policy_id",
    NETWORK: "port 'p', network_id",
    SecurityGroup("db"): "port 'p', security_groups",
}
ALL = (*USED, WEB, PORT)


def check(*put, remove=(), state=ALL):
    stored = State(state)
    found = check_change(stored, Change(put, tuple(map(key_of, remove))))
    assert list(stored) == list(State(state))
    return [str(each) for each in found]


def test_a_consistent_state_can_be_added_replaced_and_removed_whole():
    assert check(*ALL, state=()) == check(*ALL) == check(remove=ALL) == []


@pytest.mark.parametrize("used", USED, ids=lambda used: used.id)
def test_a_dangling_reference_is_found(used):
    (found,) = check(*(each for each in ALL if each != used), state=())
    assert found.startswith(USED[used])
    assert found.endswith(f"'{used.id}' does not exist")


@pytest.mark.parametrize("used", USED, ids=lambda used: used.id)
def test_what_is_in_use_cannot_be_removed(used):
    (found,) = check(remove=[used])
    assert found.endswith(f"is still in use by {USED[used].split(',')[0]}")


def test_a_group_can_go_once_its_user_lets_go():
    db = SecurityGroup("db")
    assert check(replace(PORT, security_groups=()), remove=[db]) == []
    assert check(PORT, remove=[db])[0].endswith("'db' would be removed")


def test_a_group_that_only_refers_to_itself_can_be_removed():
    group = SecurityGroup("g", rules=(Rule("ingress", remote_group_id="g"),))
    assert check(remove=[group], state=[group]) == []


def test_removing_what_does_not_exist_is_refused():
    assert check(remove=[Network("x")]) == ["network 'x': does not exist"]


def test_a_port_cannot_mix_stateful_and_stateless_groups():
    stateless = SecurityGroup("db", stateful=False)
    assert "port 'p' would mix" in check(stateless)[0]
    assert check(stateless, PORT)[0].startswith("port 'p', security_groups: cannot mix")
    assert check(stateless, replace(WEB, stateful=False)) == []


def test_a_mac_address_is_unique_on_its_network_only():
    twin = replace(PORT, id="twin")
    assert check(twin) == check(PORT, twin)
    assert check(twin) == [f"port 'twin', mac_address: port 'p' has {MAC} on the same network"]
    assert check(replace(twin, network_id="scoped")) == []
    assert check(twin, replace(PORT, mac_address=OTHER_MAC)) == check(twin, remove=[PORT]) == []


def test_two_networks_cannot_share_a_segment():
    assert "network 'n' is on the same vlan segment" in check(replace(NETWORK, id="m"))[0]
    assert check(replace(NETWORK, id="m", physical_network="other")) == []


def test_standing_faults_do_not_block_another_change():
    broken = [*ALL, replace(PORT, id="twin"), Port("lost", "gone", MAC)]
    broken.append(SecurityGroup("db", stateful=False))
    assert check(Port("new", "n", OTHER_MAC), replace(WEB, name="renamed"), state=broken) == []


VERSIONS = st.sampled_from(
    [
        *ALL,
        replace(PORT, id="twin"),
        replace(PORT, mac_address=OTHER_MAC, security_groups=("peer",)),
        replace(NETWORK, id="scoped"),
        SecurityGroup("web", stateful=False),
    ]
)
CHANGES = st.builds(
    Change, st.lists(VERSIONS).map(tuple), st.lists(VERSIONS.map(key_of), max_size=3).map(tuple)
)


@settings(deadline=None, derandomize=True)
@given(st.lists(CHANGES, max_size=8))
def test_only_consistent_states_are_reached_and_the_index_keeps_up(changes):
    state = State(ALL)
    for change in changes:
        found = check_change(state, change)
        assert bool(found) == bool(check_change(State(state), change))
        if not found:
            state.apply(change)
            assert check_change(State(), Change(tuple(state))) == []
            assert state.rule_count == sum(len(g.rules) for g in state.security_groups.values())
