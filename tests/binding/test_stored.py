"""The agent's stored bindings."""

import pytest
from msgspec.structs import replace

from portwright.agent.state.bindings import Bindings
from portwright.binding import BindingSettings
from portwright.model import Change, InvalidState, Network, Port, SecurityGroup, State

NETWORK = Network("net", network_type="flat", physical_network="lab")
PORT = Port("a", "net", "fa:16:3e:00:00:01")
BRIDGED = {"linux_bridges": {"lab": "lan"}}


class Agent:
    """Keeps state and rows as the agent does."""

    def __init__(self, **settings):
        self.state, self.stored = State([NETWORK]), {}
        self.restart(**settings)

    def restart(self, **settings):
        self.bindings = Bindings(BindingSettings(**settings), "br-int", "system", self.stored)

    def apply(self, *put, remove=()):
        change = Change(put, remove)
        rows = self.bindings.prepare(self.state, change, lambda port: port.host_id is None)
        self.bindings.commit(rows)
        self.stored = {key: row for key, row in (self.stored | rows).items() if row}
        self.state.apply(change)
        return rows

    def describe(self):
        port = self.state.ports["a"]
        return self.bindings.describe(port, self.state, local=port.host_id is None)


def test_new_settings_do_not_alter_a_binding():
    agent = Agent()
    agent.apply(PORT)
    agent.restart(**BRIDGED)
    assert agent.apply() == {}
    assert agent.apply(replace(PORT, name="renamed"), replace(NETWORK, mtu=1400)) == {}
    assert agent.describe()["vif_type"] == "ovs"


@pytest.mark.parametrize(
    "changed", [replace(PORT, profile={"x": 1}), replace(NETWORK, physical_network="other")]
)
def test_a_port_is_bound_again_when_it_asks_for_something_else(changed):
    agent = Agent()
    agent.apply(PORT)
    agent.restart(linux_bridges={"lab": "lan", "other": "lan"})
    agent.apply(changed)
    assert agent.describe()["vif_type"] == "bridge"


def test_a_binding_goes_with_its_port_or_when_that_leaves_the_host():
    agent = Agent()
    agent.apply(PORT)
    assert agent.apply(replace(PORT, host_id="elsewhere")) == {"a": None}
    assert "host elsewhere" in agent.describe()["declined"][0]["reason"]
    assert agent.apply(PORT)["a"]
    assert agent.apply(remove=(("ports", "a"),)) == {"a": None}


def test_a_port_that_came_bound_and_filtered_is_not_bound_again():
    agent = Agent()
    given = replace(PORT, vif_type="ovs", vif_details={"port_filter": True})
    assert agent.apply(given) == agent.apply() == {}
    assert agent.describe()["vif_details"] == given.vif_details
    with pytest.raises(InvalidState, match="port_filter"):
        agent.apply(replace(given, vif_details={"port_filter": "yes"}))


def test_a_row_of_the_first_release_opens():
    agent = Agent()
    agent.state.apply(Change((PORT,)))
    agent.stored["a"] = (
        b'{"request":{"vnic_type":"normal","profile":{},"vif_type":null,"vif_details":{},'
        b'"segment":["flat","lab",null]},'
        b'"binding":{"vif_type":"bridge","vif_details":{},"driver":"linuxbridge"}}'
    )
    agent.restart()
    assert agent.apply(replace(PORT, name="renamed")) == {}
    assert agent.describe()["driver"] == "linuxbridge"


def test_an_unbound_port_is_no_error_and_gets_another_try():
    agent = Agent()
    assert agent.apply(replace(PORT, vnic_type="macvtap")) == {}
    assert len(agent.describe()["declined"]) == 4
    agent.restart(macvtap_interfaces={"lab": "eth1"})
    agent.apply()
    assert agent.describe()["vif_type"] == "macvtap"


def test_a_port_is_bound_once_the_group_in_its_way_is_gone():
    agent = Agent(macvtap_interfaces={"lab": "eth1"})
    assert not agent.apply(replace(PORT, vnic_type="macvtap"), SecurityGroup("g", apply_to="all"))
    assert agent.apply(remove=(("security_groups", "g"),))["a"]


def test_a_mistyped_key_refuses_the_change():
    agent = Agent()
    agent.apply(replace(PORT, vif_details={"ovs_hybrid_plug": True}))
    with pytest.raises(InvalidState, match=r"port 'a', binding:vif_details\.ovs_hybrid_plug"):
        agent.apply(replace(PORT, vif_details={"ovs_hybrid_plug": 1}))


def test_a_port_that_is_bound_past_the_firewall_cannot_be_given_a_group():
    agent = Agent(**BRIDGED)
    agent.apply(PORT, SecurityGroup("web"))
    with pytest.raises(InvalidState, match=r"security_groups: .* bridge cannot filter"):
        agent.apply(replace(PORT, security_groups=("web",)))
    agent.restart(**BRIDGED, allow_unfiltered=True)
    assert agent.apply(replace(PORT, security_groups=("web",))) == {}
