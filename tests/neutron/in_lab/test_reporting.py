"""What the server hears of a port, as its own log has it."""

from lab import endpoint, seed_rules, tcp
from portwright.testing import Endpoint, frames, wait_until


def heard(cloud, port_id, host="ours"):
    return [word for reporter, word in cloud.controller.reports(port_id) if reporter == host]


def test_a_replug_in_one_transaction_is_reported_down_and_then_up(cloud, ours):
    vm = cloud.boot(ours, cloud.port(cloud.network(), ours, [cloud.group()]))
    cloud.api.wait_for_status([vm.id])
    new = ours.box.add_wire(vm.id, plug=False)
    ours.box.vsctl(
        *("del-port", vm.guest.name, "--", "add-port", "br-int", new.name),
        *("--", "set", "Interface", new.name, f"external_ids:iface-id={vm.id}"),
    )
    wait_until(lambda: "down" in heard(cloud, vm.id) and heard(cloud, vm.id)[-1] == "up", "both")
    cloud.api.wait_for_status([vm.id])

    new.unplug()
    cloud.api.wait_for_status([vm.id], "DOWN")


def test_a_disabled_port_is_closed_and_down_until_it_is_enabled(cloud, stock, ours, pair):
    here, there, _, _ = pair(ours, stock)
    cloud.api.update("ports", here.id, {"admin_state_up": False})
    cloud.api.wait_for_status([here.id], "DOWN")
    assert not there.guest.connects(here.ip, 22, timeout=1)
    cloud.api.update("ports", here.id, {"admin_state_up": True})
    cloud.api.wait_for_status([here.id])
    wait_until(lambda: there.guest.connects(here.ip, 22), "the port to open")


def test_rules_are_fetched_and_loaded_before_the_plug(cloud, ours):
    group = cloud.group()
    seed_rules(cloud.controller, group, map(tcp, range(3000, 3100)))
    before = ours.agent.status()["flows"]
    port = cloud.port(cloud.network(), ours, [group])
    wait_until(lambda: ours.agent.status()["flows"] >= before + 100, "the rules to load")
    assert ours.agent.port(port["id"])["phase"] == "waiting"
    cloud.boot(ours, port)
    assert "provider" not in ours.agent.wait_for(port["id"], "complete")["timeline"]


def test_a_migration_target_is_wired_before_it_is_bound_and_reported_once(cloud, stock, ours, pair):
    mover, peer, _, _ = pair(stock, stock, "vlan")
    bindings = f"ports/{mover.id}/bindings"
    # Neutron announces an inactive binding to nobody.
    cloud.api.create(bindings, {"host": "ours"})
    target = ours.box.add_wire(mover.id, plug=False)
    ours.plug([(target.name, mover.port)])
    ours.agent.wait_for(mover.id, "complete")
    wait_until(lambda: heard(cloud, mover.id), "the report for which Nova waits")
    cloud.api.update("ports", mover.id, {"binding:profile": {"migrating_to": "ours"}})

    # The guest resumes: QEMU's announcement must reach the wire, and a forged one must not.
    wire = ours.box.add_wire(None, bridge="br-vlans")
    own, forged = endpoint(mover.port), Endpoint("fa:16:3e:00:00:99", mover.ip)
    assert ours.box.delivered(target, frames.rarp(own), [wire]) == {wire}
    assert ours.box.delivered(target, frames.rarp(forged), [wire]) == set()
    assert heard(cloud, mover.id) == ["up"]

    target.unplug()
    wire.unplug()
    moved = cloud.boot(ours, mover.port)
    moved.guest.listen(22)
    mover.guest.unplug()
    cloud.api.request("PUT", f"{bindings}/ours/activate")
    cloud.api.wait_for_status([mover.id])
    wait_until(lambda: moved.guest.connects(peer.ip, 22), "the moved guest to connect")
    assert peer.guest.connects(moved.ip, 22, timeout=30)


def test_a_migration_target_is_reported_before_its_tap_exists(cloud, stock, ours):
    group = cloud.group()
    port = cloud.port(cloud.network(), stock, [group])
    seed_rules(cloud.controller, group, map(tcp, range(2000, 2400, 2)))
    cloud.api.create(f"ports/{port['id']}/bindings", {"host": "ours"})
    ours.plug([("tap-to-come", port)])
    wait_until(lambda: heard(cloud, port["id"]), "the report for which Nova waits")
    status = ours.agent.wait_for(port["id"], "waiting")
    assert (heard(cloud, port["id"]), status["ofport"], status["pending"]) == (["up"], None, 0)

    ours.box.vsctl("del-port", "tap-to-come")  # The migration is called off.
    wait_until(lambda: heard(cloud, port["id"]) == ["up", "down"], "the report of its leaving")


def test_a_migration_source_leaves_the_report_to_the_target(cloud, ours, pair):
    mover, peer, network, group = pair(ours, ours)
    cloud.api.update("ports", mover.id, {"binding:profile": {"migrating_to": "stock"}})
    # Pushes and reports keep their order, so one for the mover would come before this port's.
    cloud.api.wait_for_status([cloud.boot(ours, cloud.port(network, ours, [group])).id])
    cloud.api.wait_for_status([mover.id], "DOWN")
    assert peer.guest.connects(mover.ip, 22, timeout=30)

    cloud.api.update("ports", mover.id, {"binding:profile": {}})
    cloud.api.wait_for_status([mover.id])


def test_a_port_that_migrates_away_is_closed_here_and_reached_there(cloud, stock, ours, pair):
    mover, peer, _, _ = pair(ours, ours)
    bindings = f"ports/{mover.id}/bindings"
    cloud.api.create(bindings, {"host": "stock"})
    cloud.api.request("PUT", f"{bindings}/stock/activate")
    wait_until(lambda: ours.agent.port(mover.id) is None, "the port to leave")
    assert not mover.guest.connects(peer.ip, 22, timeout=1)
    assert not peer.guest.connects(mover.ip, 22, timeout=1)

    # Nova's last steps, without which the stock agent takes the port to be leaving again.
    cloud.api.delete(bindings, "ours")
    cloud.api.update("ports", mover.id, {"name": "moved"})
    cloud.boot(stock, mover.port).guest.listen(22)
    wait_until(lambda: peer.guest.connects(mover.ip, 22), "the guest on its new host")
