"""l2population's entries."""

from portwright.agent.dataplane.uplinks import Overlay
from portwright.neutron.l2pop.fdb import Fdb
from portwright.pipeline import RemotePort

HERE, THERE, MAC = "192.0.2.1", "192.0.2.2", "fa:16:3e:00:00:01"
FLOOD, ENTRY = ["00:00:00:00:00:00", "0.0.0.0"], [MAC, "10.0.0.1"]
KNOWN = Overlay((THERE,), (RemotePort("net", MAC, ("10.0.0.1",), THERE),))


def table(vtep, *entries, network="net"):
    return {network: {"ports": {vtep: list(entries)}}}


def following(**stored):
    fdb = Fdb(HERE, stored)
    fdb.follow(["net"])
    return fdb


def test_entries_come_change_and_go_for_our_networks_only():
    fdb = following()
    fdb.add(table(THERE, FLOOD, ENTRY) | table(THERE, FLOOD, network="other"))
    assert fdb.take_changes() == {"net": KNOWN}
    fdb.update({"chg_ip": {"net": {THERE: {"before": [ENTRY], "after": [[MAC, "10.0.0.2"]]}}}})
    assert fdb.take_changes()["net"].ports[0].ips == ("10.0.0.2",)
    fdb.remove(table(THERE, FLOOD, [MAC, "10.0.0.2"]))
    assert fdb.take_changes() == {"net": None}


def test_a_port_that_moves_is_at_its_new_host_whenever_the_old_one_lets_go():
    fdb = following(net=KNOWN)
    fdb.add(table("192.0.2.3", ENTRY))
    fdb.remove(table(THERE, ENTRY))
    assert [port.vtep for port in fdb.take_changes()["net"].ports] == ["192.0.2.3"]
    fdb.add(table(HERE, ENTRY))
    assert fdb.take_changes()["net"].ports == ()


def test_stored_entries_go_only_once_a_table_without_them_has_come():
    fdb = following(net=KNOWN)
    fdb.doubt("net")
    fdb.sweep("net")
    assert fdb.take_changes() == {}
    fdb.doubt("net")
    fdb.add(table(THERE, FLOOD))
    fdb.add(table(HERE, FLOOD))
    fdb.sweep("net")
    assert fdb.take_changes() == {"net": Overlay((THERE,))}
