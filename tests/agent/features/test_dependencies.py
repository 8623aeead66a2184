"""Features in a dataplane with no switch: what is called again, and in what order flows move."""

import pytest

from portwright.agent.config import Config
from portwright.agent.dataplane import item_sets
from portwright.agent.features.loading import LoadedFeatures, load_features
from portwright.model import kinds, register_kind
from tests.agent.features.trial import Ban, Banning, Bans, Guard, Guarding
from tests.pipeline.lab import NAMES, state
from tests.support.stepper import Stepper


@pytest.fixture
def stepper(monkeypatch):
    list(kinds.TYPES)
    monkeypatch.setattr(kinds, "_registered", dict(kinds._registered))
    register_kind(Ban)
    built_in = load_features(Config())
    features, core = [Bans(), Guard(), *built_in.features], built_in.functions
    stepper = Stepper(loaded=LoadedFeatures(features, lambda: [*core(), Banning(), Guarding()]))
    stepper.submit(state())
    stepper.plug(**{name: number for number, name in enumerate(NAMES, 1)})
    stepper.finish()
    return stepper


def ban(numbers, port_id="a", **fields):
    return {"bans": [{"id": "a", "port_id": port_id, "numbers": list(numbers), **fields}]}


def test_a_change_repeats_only_the_calls_that_read_it(stepper):
    calls = stepper.loaded.features[0].calls
    calls.clear()
    stepper.submit(ban([1]))
    assert set(calls) == {"a"}
    stepper.submit(ban([1], port_id="b"))
    assert set(calls) == {"a", "b"}
    stepper.finish()
    assert stepper.flows == stepper.fresh_compile()


def test_one_more_item_is_one_flow_and_a_large_set_goes_in_chunks(stepper):
    stepper.submit(ban(range(1, 3000)))
    sizes = stepper.finish()
    assert sum(sizes) >= 2999
    assert max(sizes) <= 500
    stepper.submit(ban(range(1, 3001)))
    assert sum(stepper.finish()) == 1


def test_old_items_stay_until_ports_have_the_new_version(stepper):
    stepper.submit(ban(range(1, 1200)))
    stepper.finish()
    old = stepper.flows.keys()
    stepper.submit(ban([1, *range(2000, 3200)]))
    seen = []
    while stepper.busy:
        stepper.step()
        version = stepper.manager.ports["a"].port.data_of(Ban).numbers[1]
        seen.append((version, old <= stepper.flows.keys(), len(stepper.flows.keys() - old) == 1200))
    assert all(has_old for version, has_old, _ in seen if version == 2)
    assert all(has_new for version, _, has_new in seen if version == 2000)
    assert {version for version, *_ in seen} == {2, 2000}
    assert stepper.flows == stepper.fresh_compile()


def test_a_set_that_changes_or_goes_half_way_ends_as_a_fresh_compile(stepper):
    before = stepper.flows
    for start in (1, 700, 5000):
        stepper.submit(ban(range(start, start + 1500)))
        stepper.step(), stepper.step(), stepper.step()
    stepper.finish()
    assert stepper.flows == stepper.fresh_compile() != before
    stepper.submit(ban(range(1, 1500)))
    stepper.step()
    stepper.submit(state(), prune=True)
    stepper.finish()
    assert stepper.flows == before


@pytest.mark.parametrize(("way", "cause"), [("raise", "on purpose"), ("endless", "more than")])
def test_a_listing_that_fails_keeps_the_last_good_flows(stepper, monkeypatch, way, cause):
    monkeypatch.setattr(item_sets, "MAX_ITEMS", 10_000)
    stepper.submit(ban([1, 2, 3]))
    stepper.finish()
    good = stepper.flows
    stepper.submit(ban([1, *range(10, 4000)], name=way))
    stepper.finish()
    assert stepper.flows == good
    [warning] = stepper.dataplane.features.object_warnings([("bans", "a")])
    assert cause in warning


def test_old_items_outlast_a_revocation_that_holds_their_port_back(stepper):
    def group(id_, first):
        rule = {"direction": "ingress", "protocol": "tcp"}
        ports = ({"port_range_min": n, "port_range_max": n} for n in range(first, first + 3000))
        return {"id": id_, "security_group_rules": [rule | each for each in ports]}

    groups = {"security_groups": [group("old", 1), group("new", 2000)]}
    stepper.submit(state(a={"security_groups": ["old"]}) | groups | ban([1, 2]))
    stepper.finish()
    items = stepper.manager.layout.numbers[Banning.table]
    before = {key for key in stepper.flows if key[0] == items}
    stepper.submit(state(a={"security_groups": ["new"]}) | groups | ban([1, 3]))
    lagged = 0
    while stepper.busy:
        stepper.step()
        if stepper.manager.ports["a"].port.data_of(Ban).numbers == (1, 2):
            lagged += 1
            assert before <= stepper.flows.keys()
    assert lagged > 4
    assert stepper.flows == stepper.fresh_compile()


def test_an_item_whose_action_changes_takes_the_old_ones_place(stepper):
    for number in (-7, 7):
        stepper.submit(ban([1, number]))
        stepper.finish()
    assert not stepper.manager.quarantine
    assert stepper.flows == stepper.fresh_compile()


def test_a_mistyped_switch_port_is_its_objects_warning(stepper):
    stepper.submit(ban([], name="mistyped"))
    [warning] = stepper.dataplane.features.object_warnings([("bans", "a")])
    assert "external_ids" in warning


def test_a_missing_qos_policy_leaves_the_port_working_with_a_warning(stepper):
    stepper.submit(state(a={"qos_policy_id": "gone"}))
    stepper.finish()
    assert stepper.phase("a") == "complete"
    assert "gone does not exist" in stepper.dataplane.features.port_warnings("a")[0]


def test_a_networks_qos_policy_reaches_gateways_and_spares_other_infrastructure(stepper):
    owners = {"a": "compute:nova", "b": "network:router_gateway", "c": "network:dhcp"}
    desired = state(**{name: {"device_owner": owner} for name, owner in owners.items()})
    desired["networks"][0]["qos_policy_id"] = "gold"
    rule = {"type": "dscp_marking", "dscp_mark": 26}
    stepper.submit(desired | {"qos_policies": [{"id": "gold", "rules": [rule]}]})
    stepper.finish()
    assert [len(stepper.manager.ports[name].port.qos) for name in owners] == [1, 1, 0]
