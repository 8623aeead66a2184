"""What the fabric hands to the flow manager."""

from portwright.agent.config import Config, UplinkSettings
from portwright.agent.dataplane.uplinks import Fabric
from portwright.model import Change, Network, Port, State
from portwright.ovsdb import Interface
from portwright.pipeline.manager.manager import Manager
from portwright.pipeline.subjects import Batch


def on_vlan_100(id_):
    network = Network(id_, network_type="vlan", physical_network="wire", segmentation_id=100)
    return Change((network, Port(id_, id_, "fa:16:3e:00:00:01")))


def test_a_network_gets_its_segment_once_the_one_that_held_it_has_gone():
    state, manager = State(), Manager([])
    fabric = Fabric(Config(uplinks=UplinkSettings({"wire": "br-ex"})), state, {})
    patch = Interface("uuid", "int-br-ex", "patch", 1, None, None, {})
    fabric.set_interfaces({patch.name: patch})

    def failed_after(change):
        fabric.before(change)
        state.apply(change)
        fabric.fill(batch := Batch())
        manager.update(batch)
        return [failure.scope.id for failure in manager.quarantine]

    assert failed_after(on_vlan_100("old")) == []
    assert failed_after(on_vlan_100("new")) == ["new"]
    assert failed_after(Change((), (("ports", "old"), ("networks", "old")))) == []
