"""Neutron's log and QoS plugins, on a host that is adopted from the stock agent and released."""

from lab import PORTWRIGHT, STOCK, Cloud, tcp
from portwright.testing import wait_until

CAPACITIES = {
    "resource_provider_bandwidths": "br-vlans:100000:,rp_tunnelled:5:6",
    "resource_provider_packet_processing_with_direction": ":10:20",
    "resource_provider_default_hypervisor": "hypervisor.example",
    "resource_provider_inventory_defaults": "allocation_ratio:1.5,reserved:2",
}


def capacities(cloud):
    (agent,) = cloud.api.find("agents", "host=one")
    reported = agent["configurations"]
    return {key: reported[key] for key in reported if key.startswith("resource_provider")}


def test_logs_and_minimums_outlast_an_adoption_and_follow_the_api():
    with Cloud(shared={"DEFAULT": {"service_plugins": "qos,log"}}) as cloud:
        api, host = cloud.api, cloud.add_host("one")
        file = host.box.directory / "connections.log"
        host.settings["agent"]["extensions"] = "qos,log"
        host.settings["ovs"] |= CAPACITIES
        host.settings["network_log"] = {"local_output_log_base": file}

        def queues():
            columns = "--columns=external_ids,other_config"
            return host.box.vsctl("--bare", columns, "list", "Queue")

        host.start(STOCK)
        cloud.wait_for_agents(host)
        policy = api.create("qos/policies", {"name": "voice"})
        rules = f"qos/policies/{policy['id']}/minimum_bandwidth_rules"
        for direction in ("egress", "ingress"):
            api.create(rules, {"min_kbps": 1000, "direction": direction})
        network, group = cloud.network("vlan"), cloud.group(tcp(22))
        client = cloud.boot(host, cloud.port(network, host, [group], qos_policy_id=policy["id"]))
        server = cloud.boot(host, cloud.port(network, host, [group]))
        api.wait_for_status([client.id, server.id])
        wait_until(lambda: "minimum_bandwidth" in queues(), "the stock agent's queue")
        stock_report = capacities(cloud)
        usual = {"resource_type": "security_group"}
        drops = api.create("log/logs", usual | {"target_id": server.id, "event": "DROP"})

        host.daemons.stop(STOCK)
        host.start_portwright()
        assert capacities(cloud) == stock_report
        wait_until(lambda: "portwright" in queues(), "our queue")
        assert queues().split() == ["portwright-queues-of=br-int", "min-rate=1000000"]
        assert "rate 1Mbit" in host.box.run("tc", "class", "show", "dev", "vlans").stdout

        def is_logged(action, log, number):
            assert client.guest.connects(server.ip, number, timeout=2) is (action == "ACCEPT")
            start = f"action={action} project_id={log['project_id']} "
            fields = f"log_resource_ids={[log['id']]} vm_port={server.id} pkt=src={client.ip} "
            return start + fields in file.read_text()

        server.guest.listen(22)
        wait_until(lambda: client.guest.connects(server.ip, 22), "the guests to meet")
        wait_until(lambda: is_logged("DROP", drops, 23), "a line of the older log")
        accepts = api.create("log/logs", usual | {"resource_id": group["id"], "event": "ACCEPT"})
        wait_until(lambda: is_logged("ACCEPT", accepts, 22), "a line of the new log")
        api.update("log/logs", drops["id"], {"enabled": False})
        api.delete("log/logs", accepts["id"])
        wait_until(lambda: "controller" not in str(host.box.flows()), "the logs' flows to go")

        host.daemons.stop(PORTWRIGHT)
        released = host.portwright("release")
        assert (released.returncode, queues().strip()) == (0, ""), released
