"""l2population's entries."""

from portwright.agent.dataplane.tunnels import FdbEntry
from portwright.neutron.l2pop.fdb import Fdb

HERE, THERE, YONDER, MAC = "192.0.2.1", "192.0.2.2", "192.0.2.3", "fa:16:3e:00:00:01"
FLOOD, ENTRY = ["00:00:00:00:00:00", "0.0.0.0"], [MAC, "10.0.0.1"]
FLOODED, PORT = FdbEntry("net", THERE), FdbEntry("net", THERE, *ENTRY)


def table(vtep, *entries, network="net"):
    return {network: {"ports": {vtep: list(entries)}}}


def following(*stored):
    fdb = Fdb(HERE, stored)
    fdb.follow(["net"])
    return fdb


def test_entries_come_change_and_go_for_our_networks_only():
    fdb, readdressed = following(), FdbEntry("net", THERE, MAC, "10.0.0.2")
    fdb.add(table(THERE, FLOOD, ENTRY) | table(THERE, FLOOD, network="other"))
    assert fdb.take_changes() == {FLOODED: True, PORT: True}
    fdb.update({"chg_ip": {"net": {THERE: {"before": [ENTRY], "after": [[MAC, "10.0.0.2"]]}}}})
    assert fdb.take_changes() == {PORT: False, readdressed: True}
    fdb.remove(table(THERE, FLOOD))
    assert fdb.take_changes() == {FLOODED: False}
    fdb.follow([])
    assert fdb.take_changes() == {readdressed: False}


def test_a_port_that_moves_is_at_its_new_host_whenever_the_old_one_lets_go():
    fdb, moved = following(FLOODED, PORT), FdbEntry("net", YONDER, *ENTRY)
    fdb.add(table(YONDER, ENTRY))
    fdb.remove(table(THERE, ENTRY))
    assert fdb.take_changes() == {PORT: False, moved: True}
    fdb.add(table(HERE, ENTRY))
    assert fdb.take_changes() == {moved: False}


def test_stored_entries_go_only_once_a_table_without_them_has_come():
    fdb = following(FLOODED, PORT)
    fdb.mark_stale("net")
    fdb.sweep("net")
    assert fdb.take_changes() == {}
    fdb.mark_stale("net")
    fdb.add(table(THERE, FLOOD))
    fdb.add(table(HERE, FLOOD))
    fdb.sweep("net")
    assert fdb.take_changes() == {PORT: False}
