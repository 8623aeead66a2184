"""A host misses changes to large groups, and then fetches only those."""

from lab import Cloud, endpoint, seed_ports, seed_rules, tcp
from portwright.testing import Endpoint, frames, wait_until

VIP = "192.0.2.77"


def test_changes_to_large_groups_are_caught_up_with_and_the_rest_is_not_fetched():
    with Cloud() as cloud:
        controller, api, host = cloud.controller, cloud.api, cloud.add_host()
        host.settings["DEFAULT"]["debug"] = True
        host.settings["agent"]["report_interval"] = 4
        network, crowd, quiet = cloud.network(), cloud.group(), cloud.group()
        changing = cloud.group(tcp(22, remote_group_id=crowd["id"]))
        seed_rules(controller, quiet, map(tcp, range(1000, 1120, 2)))
        revoked, *_ = seed_rules(controller, changing, map(tcp, range(2000, 2120, 2)))
        stays, deleted, leaves, replaced, paired, *_ = seed_ports(controller, network, crowd, 60)
        api.update("ports", paired["id"], {"allowed_address_pairs": [{"ip_address": VIP}]})
        ports = [cloud.port(network, None, [quiet, changing])]
        ports.append(cloud.port(network, None, [], port_security_enabled=False))
        host.start_portwright()
        for port in ports:
            api.update("ports", port["id"], {"binding:host_id": host.name})
        target, sender = wires = host.box.add_wires(port["id"] for port in ports)
        host.restart_portwright()
        for wire in wires:
            host.agent.wait_for(wire.port_id, "complete", timeout=120)

        def admits(source, number=22):
            host.box.settle()
            frame = frames.tcp(source, endpoint(ports[0]), number)
            return bool(host.box.delivered(sender, frame, [target]))

        vip = Endpoint(paired["mac_address"], VIP)
        assert all(map(admits, [vip, *map(endpoint, (stays, deleted, leaves, replaced))]))
        assert admits(vip, 2000)

        # The pushes go into this host's queues, which end with the broker.
        start = len(host.agent.log)
        host.box.run("ip", "link", "set", "management", "down")
        api.delete("security-group-rules", revoked)
        api.update("ports", leaves["id"], {"security_groups": []})
        for port in (deleted, replaced):
            api.delete("ports", port["id"])
        heir = cloud.port(network, None, [crowd], fixed_ips=replaced["fixed_ips"])
        new = cloud.port(network, None, [crowd])
        controller.daemons.stop("broker", kill=True)
        controller.start_broker()
        host.box.run("ip", "link", "set", "management", "up")
        host.wait_for_log("checking the members", start)
        wait_until(lambda: host.agent.status()["source"]["in_sync"], "the resync", 300)
        host.agent.wait()

        assert all(map(admits, [vip, *map(endpoint, (stays, heir, new))]))
        assert not any(map(admits, map(endpoint, (deleted, leaves))))
        assert [admits(vip, number) for number in (1000, 2000, 2002)] == [True, False, True]
        log = host.agent.log[start:]
        assert f"fetching SecurityGroupRule by security_group_id: {changing['id']}" in log
        assert f"fetching SecurityGroupRule by security_group_id: {quiet['id']}" not in log
        assert "fetching Port by security_group_ids" not in log

        # Had the old port stood in for its heir, the address would outlive this.
        api.delete("ports", heir["id"])
        wait_until(lambda: not admits(endpoint(heir)), "the heir to be gone", 120)
