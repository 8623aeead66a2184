"""What `preflight` and `release` say of a hybrid host's ports."""

import dataclasses
import json

from msgspec.structs import replace

from portwright.agent.config import Config
from portwright.model import State, read_documents
from portwright.neutron.adoption.differences import hybrid
from portwright.neutron.adoption.release import judge
from portwright.neutron.config.stock import Settings
from portwright.ovsdb import Interface
from tests.support.states import port, router, state

PORTS = state(
    port("a", device_owner="compute:nova"),
    port("b", device_owner="Octavia:health-mgr"),
    port("c", device_owner="compute:nova"),
    router(),
)
STATE = State(read_documents([("state", json.dumps(PORTS).encode())]).objects)
HYBRID = Settings(hybrid=True)


def plugged(**names):
    return [Interface("", name, "", 1, id_, None, {}) for id_, name in names.items()]


def test_a_services_own_port_becomes_filtered_and_does_not_bar_the_way_back():
    interfaces = plugged(a="qvoa", b="o-hm0", router="qr-1")
    (line,) = (line for line in hybrid(Config(), STATE, interfaces, []) if line.startswith("port"))
    assert line.startswith("port b (o-hm0)")
    verdict = judge(HYBRID, STATE, interfaces)
    assert verdict.objections == []
    assert ["o-hm0" in line for line in verdict.warnings] == [True]


def test_a_guest_or_an_unknown_port_without_a_linux_bridge_bars_it():
    interfaces = plugged(a="qvoa", c="tapc", unknown="tapx")
    assert len(judge(HYBRID, STATE, interfaces).objections) == 2
    assert judge(Settings(), STATE, interfaces).objections == []


def test_a_hybrid_trunk_can_go_back_with_a_warning_for_its_subport():
    hybrid = {"vif_details": {"ovs_hybrid_plug": True}}
    parent = replace(STATE.ports["a"], device_owner="compute:nova", **hybrid)
    state = State([parent, replace(STATE.ports["c"], device_owner="trunk:subport", **hybrid)])
    ends = [dataclasses.replace(end, type="patch") for end in plugged(a="tpi-a", c="spi-c")]
    verdict = judge(HYBRID, state, ends)
    assert (verdict.objections, ["spi-c" in line for line in verdict.warnings]) == ([], [True])


def test_only_a_host_that_ran_without_a_firewall_goes_back_to_none():
    none, interfaces = Settings(filters=False), plugged(a="tapa")
    assert judge(none, STATE, interfaces).objections == []
    grouped = State([replace(STATE.ports["a"], security_groups=("web",))])
    (objection,) = judge(none, grouped, interfaces).objections
    assert "would have no firewall" in objection
