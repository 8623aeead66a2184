"""Watching a bridge's interfaces while `ovs-vsctl` changes them."""

import pytest


@pytest.fixture
def change(sandbox, run, db):
    """Watches br0. Runs `ovs-vsctl`, and returns what the watch reported meanwhile."""
    sandbox.add_bridge("br0")
    sandbox.add_bridge("br1")
    reports = []
    run(db.watch("br0", reports.append))
    assert [set(report) for report in reports] == [{"br0"}]

    def change(command):
        reports.clear()
        sandbox.vsctl(*command.split())
        run(db.settle())
        assert all(reports)
        return {name: interface for report in reports for name, interface in report.items()}

    return change


def add(bridge, name, settings=""):
    return f"add-port {bridge} {name} -- set Interface {name} type=internal {settings}"


def test_a_bridge_can_be_watched_before_it_exists(sandbox, run, db):
    reports = []
    run(db.watch("br0", reports.append))
    assert reports == [{}]
    sandbox.add_bridge("br0")
    run(db.settle())
    assert reports[-1]["br0"].ofport == 65534


def test_only_the_changed_interface_is_reported(change):
    change(add("br0", "q"))
    (p,) = change(add("br0", "p", "external_ids:iface-id=vm ofport_request=9")).values()
    assert (p.name, p.type, p.ofport, p.iface_id, p.error) == ("p", "internal", 9, "vm", None)
    assert change("set Interface p ofport_request=10")["p"].ofport == 10
    assert change("set Interface p other_config:a=b") == {}
    assert change("del-port p") == {"p": None}


def test_other_bridges_are_not_reported(change):
    assert change(add("br1", "p")) == {}
    assert change("set Interface p external_ids:iface-id=vm") == {}
    assert change("del-br br1") == {}


def test_external_ids_follow_additions_changes_and_removals(change):
    change(add("br0", "p", "external_ids:iface-id=one external_ids:a=1"))
    p = change("set Interface p external_ids:iface-id=two external_ids:b=2")["p"]
    assert (p.iface_id, p.external_ids) == ("two", {"iface-id": "two", "a": "1", "b": "2"})
    p = change("remove Interface p external_ids iface-id a")["p"]
    assert (p.iface_id, p.external_ids) == (None, {"b": "2"})


def test_a_missing_device_has_an_error_until_it_is_mended(change):
    p = change("add-port br0 p")["p"]
    assert p.ofport is None
    assert "No such device" in p.error
    p = change("set Interface p type=internal")["p"]
    assert p.ofport > 0
    assert p.error is None


def test_a_name_deleted_and_added_at_once_has_a_new_uuid(change):
    old = change(add("br0", "p"))["p"]
    assert change("del-port p -- " + add("br0", "p"))["p"].uuid != old.uuid


def test_a_port_row_that_moves_between_bridges_goes_and_comes(change):
    move = "--id=@p get Port p -- remove Bridge {} ports @p -- add Bridge {} ports @p"
    uuid = change(add("br0", "p"))["p"].uuid
    assert change("-- " + move.format("br0", "br1")) == {"p": None}
    assert change("-- " + move.format("br1", "br0"))["p"].uuid == uuid


def test_a_deleted_bridge_takes_its_interfaces_along(change):
    assert set(change("add-bond br0 bond a b")) == {"a", "b"}
    assert change("del-br br0") == {"br0": None, "a": None, "b": None}
