"""Without the broker or the server, traffic is unchanged, and the agent catches up afterwards."""

import signal

from lab import PORTWRIGHT, Traffic, endpoint, seed_ports, tcp
from lab.controller import BROKER_PASSWORD
from lab.processes import program
from portwright.testing import frames, wait_until


def lasting_flows(host):
    return {flow for flow in host.box.flows() if "hard_timeout" not in flow.partition("actions")[0]}


def test_a_change_that_was_lost_with_the_broker_is_caught_up_with(cloud, ours, pair):
    first, second, _, group = pair(ours, ours)
    start = len(ours.agent.log)
    with Traffic(first, second, 5000) as allowed, Traffic(first, second, 5001) as denied:
        begin = allowed.wait_until_flowing()
        cloud.controller.daemons.stop("broker", kill=True)
        cloud.controller.sql(
            "update securitygrouprules set port_range_min = 23, port_range_max = 23 "
            f"where security_group_id = '{group['id']}' and port_range_min = 22"
        )
        ours.wait_for_log("unreachable", start)
        wait_until(lambda: not ours.agent.status()["source"]["connected"], "the outage to show", 90)
        assert (
            "Neutron does not answer, since"
            in ours.box.run(program("portwright"), "doctor", check=False).stdout
        )
        assert first.guest.connects(second.ip, 22, timeout=30)
        cloud.controller.start_broker()
        wait_until(lambda: first.guest.connects(second.ip, 23), "the lost change", timeout=300)
        end = allowed.wait_until_flowing()
    assert not first.guest.connects(second.ip, 22, timeout=1)
    assert allowed.lost(begin, end) == []
    assert not denied.arrived
    assert BROKER_PASSWORD not in ours.agent.log
    ours.wait_for_log("in step with Neutron", start)


def test_restarts_without_the_server_keep_tunnels_and_vlans(cloud, stock, ours, pair):
    pairs = [pair(stock, ours, kind)[:2] for kind in ("vxlan", "vlan")]
    daemons = cloud.controller.daemons
    daemons.signal("rpc", signal.SIGSTOP)
    try:
        with Traffic(*pairs[0], 5000) as tunnelled, Traffic(*pairs[1], 5000) as tagged:
            begins = [traffic.wait_until_flowing() for traffic in (tunnelled, tagged)]
            ours.daemons.stop(PORTWRIGHT, kill=True)
            before = lasting_flows(ours)
            start = len(ours.agent.log)
            ours.start(PORTWRIGHT)
            ours.wait_for_log("had no reply", start)
            for traffic, begin in zip((tunnelled, tagged), begins, strict=True):
                assert traffic.lost(begin, traffic.wait_until_flowing()) == []
        assert lasting_flows(ours) == before

        # An empty switch is filled from the store alone.
        ours.box.restart_vswitchd()
        for there, here in pairs:
            wait_until(lambda a=there, b=here: a.guest.connects(b.ip, 22), "the flows to be back")
            assert not there.guest.connects(here.ip, 23, timeout=1)
    finally:
        daemons.signal("rpc", signal.SIGCONT)
    ours.wait_for_log("in step with Neutron", start)


def test_a_thousand_members_are_fetched_and_held_once_and_outlast_a_timeout(cloud, ours):
    network, crowd = cloud.network(), cloud.group()
    members = seed_ports(cloud.controller, network, crowd, 1000)
    group = cloud.group(*(tcp(port, remote_group_id=crowd["id"]) for port in (22, 80, 443)))
    start, flows = len(ours.agent.log), ours.agent.status()["flows"]
    ports = [cloud.port(network, ours, [group]) for _ in range(3)]
    ports.append(cloud.port(network, ours, [], port_security_enabled=False))
    target, *_, sender = wires = ours.box.add_wires(port["id"] for port in ports)
    for wire in wires:
        ours.agent.wait_for(wire.port_id, "complete", timeout=300)
    assert 1000 < ours.agent.status()["flows"] - flows < 1500
    assert ours.agent.log[start:].count(f"fetching Port by security_group_ids: {crowd['id']}") == 1

    def admits(source):
        ours.box.settle()
        return bool(
            ours.box.delivered(
                sender, frames.tcp(endpoint(source), endpoint(ports[0]), 22), [target]
            )
        )

    assert admits(members[-1])
    assert not admits(ports[-1])
    cloud.controller.daemons.signal("rpc", signal.SIGSTOP)
    try:
        ours.daemons.signal(PORTWRIGHT, signal.SIGHUP)
        ours.wait_for_log("bulk_pull had no reply", start)
        assert admits(members[0])
    finally:
        cloud.controller.daemons.signal("rpc", signal.SIGCONT)
    ours.wait_for_log("in step with Neutron", start)
    for port in ports:
        cloud.api.delete("ports", port["id"])
    wait_until(lambda: ours.agent.status()["flows"] < flows + 500, "the members to be let go")
