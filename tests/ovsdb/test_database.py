"""Bridges and ports in a real database, read back with `ovs-vsctl`."""

import asyncio

import pytest

from portwright.ovsdb import Bridge, OvsdbError

EVERY_VERSION = tuple(f"OpenFlow1{minor}" for minor in range(6))


def get(sandbox, *what):
    return sandbox.vsctl("get", *what).splitlines()


def test_a_new_bridge_is_secure_and_has_its_internal_port(sandbox, run, db):
    run(db.ensure_bridge("br0", sandbox.datapath))
    run(db.settle())
    assert run(db.bridges()) == {"br0": Bridge(sandbox.datapath, "secure", EVERY_VERSION)}
    assert get(sandbox, "Bridge", "br0", "other_config:disable-in-band") == ['"true"']
    assert get(sandbox, "Interface", "br0", "type", "ofport") == ["internal", "65534"]
    assert sandbox.flows("br0") == []


def test_adopting_keeps_flows_and_tags_and_adds_our_protocol(sandbox, run, db):
    sandbox.add_bridge("br0")
    sandbox.ofctl("add-flow", "br0", "actions=drop")
    sandbox.vsctl(
        "set", "Port", "br0", "tag=5", "--", "set", "Bridge", "br0", "protocols=OpenFlow13"
    )
    run(db.ensure_bridge("br0", None))
    run(db.settle())
    assert run(db.bridges())["br0"].protocols == ("OpenFlow13", "OpenFlow15")
    assert get(sandbox, "Port", "br0", "tag") == ["5"]
    assert len(sandbox.flows("br0")) == 1


def test_adopting_secures_a_bridge_and_keeps_its_controller(sandbox, run, db):
    controller = f"punix:{sandbox.rundir}/br0.controller"
    sandbox.add_bridge("br0")
    sandbox.vsctl("del-fail-mode", "br0", "--", "set-controller", "br0", controller)
    run(db.ensure_bridge("br0", sandbox.datapath))
    assert run(db.bridges())["br0"] == Bridge(sandbox.datapath, "secure", EVERY_VERSION)
    assert sandbox.vsctl("get-controller", "br0").strip() == controller


def test_a_different_datapath_is_refused_and_empty_means_system(sandbox, run, db):
    sandbox.vsctl("--no-wait", "add-br", "br0")
    with pytest.raises(OvsdbError, match=r"br0 has datapath type system, not netdev.*del-br br0"):
        run(db.ensure_bridge("br0", "netdev"))
    assert run(db.bridges())["br0"].fail_mode is None
    run(db.ensure_bridge("br0", "system"))
    assert run(db.bridges())["br0"].fail_mode == "secure"


def test_adding_a_port_is_idempotent_and_updates_in_place(sandbox, run, db):
    def add(**changes):
        settings = {"type": "patch", "options": {"peer": "a"}, "external_ids": {"iface-id": "1"}}
        return run(db.add_port("br0", "p", **settings | changes))

    sandbox.add_bridge("br0")
    assert add(ofport_request=40000)
    assert not add(ofport_request=40000)
    assert not add()
    uuid = get(sandbox, "Interface", "p", "_uuid")
    sandbox.vsctl("set", "Interface", "p", "external_ids:theirs=x")
    sandbox.vsctl("set", "Port", "p", "tag=8")
    hostile = 'a"b\\ }'
    for change in (
        {"external_ids": {"iface-id": hostile}},
        {"options": {"peer": "b"}},
        {"type": "internal", "options": {}},
        {"mtu_request": 1400},
    ):
        assert add(**change)
        assert not add(**change)
    columns = ("_uuid", "external_ids:theirs", "ofport_request", "mtu_request")
    assert get(sandbox, "Interface", "p", *columns) == [*uuid, "x", "40000", "1400"]
    assert get(sandbox, "Port", "p", "tag") == ["8"]


def test_concurrent_adds_make_one_port(sandbox, run, db):
    async def add_twice():
        return await asyncio.gather(db.add_port("br0", "p"), db.add_port("br0", "p"))

    sandbox.add_bridge("br0")
    assert run(add_twice()) == [True, False]


def test_a_port_needs_its_bridge_and_is_not_taken_from_another(sandbox, run, db):
    with pytest.raises(OvsdbError, match="there is no bridge br0"):
        run(db.add_port("br0", "p"))
    sandbox.add_bridge("br0")
    sandbox.add_bridge("br1")
    assert run(db.add_port("br0", "p"))
    with pytest.raises(OvsdbError, match="port p is on bridge br0, not on br1"):
        run(db.add_port("br1", "p"))


def test_deleting_a_port_says_whether_there_was_one(sandbox, run, db):
    sandbox.add_bridge("br0")
    run(db.add_port("br0", "p"))
    run(db.add_port("br0", "q"))
    assert run(db.delete_port("p"))
    assert not run(db.delete_port("p"))
    assert sandbox.vsctl("list-ports", "br0").split() == ["q"]


def test_a_refused_transaction_gives_the_cause(sandbox, run, db):
    sandbox.add_bridge("br0")
    with pytest.raises(OvsdbError, match=r"constraint violation.*70000"):
        run(db.add_port("br0", "p", ofport_request=70000))
    with pytest.raises(OvsdbError, match="Nothing"):
        run(db.transact({"op": "select", "table": "Nothing", "where": []}))
    assert sandbox.vsctl("list-ports", "br0").split() == []


def test_loss_fails_pending_and_later_calls(sandbox, run, db):
    async def scenario():
        never = {"table": "Bridge", "where": [], "columns": ["name"], "until": "!=", "rows": []}
        pending = asyncio.create_task(db.transact({"op": "wait", **never}))
        await asyncio.sleep(0)
        sandbox.restart_ovsdb()
        await db.closed
        for call in (pending, db.bridges(), db.settle(), db.watch("br0", print)):
            with pytest.raises(ConnectionError):
                await call

    run(scenario())
