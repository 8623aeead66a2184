"""A real guest that has nothing but the agent to lease from."""

import pytest

from portwright.testing import wait_until
from tests.support.libvirtd import Libvirtd, boot_files, shell, wait_for_boot

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

GUEST, CLIENT_MAC = "192.0.2.11", "fa:16:3e:00:00:02"
SUBNET = {
    "id": "net4",
    "network_id": "net",
    "cidr": "192.0.2.0/24",
    "gateway_ip": "192.0.2.1",
    "dns_nameservers": ["192.0.2.53", "192.0.2.54"],
    "host_routes": [{"destination": "203.0.113.0/24", "nexthop": "192.0.2.7"}],
}
PORTS = [
    {"id": "vm", "mac_address": "fa:16:3e:00:00:01", "fixed_ips": [{"ip_address": GUEST}]},
    {"id": "client", "mac_address": CLIENT_MAC, "fixed_ips": [{"ip_address": "192.0.2.2"}]},
]
STATE = {
    "networks": [{"id": "net", "mtu": 1400}],
    "subnets": [SUBNET],
    "security_groups": [{"id": "in", "security_group_rules": [{"direction": "ingress"}]}],
    "ports": [
        PORTS[0] | {"network_id": "net", "security_groups": ["in"]},
        PORTS[1] | {"network_id": "net", "port_security_enabled": False},
    ],
}


def test_a_guest_takes_its_settings_from_the_agent_and_renews_after_a_restart(
    sandbox, agent, tmp_path
):
    agent.apply(STATE)
    client, libvirtd = sandbox.add_guest("client", CLIENT_MAC, ["192.0.2.2/24"]), Libvirtd(sandbox)
    # Unlike virtio, an e1000 cannot learn its MTU from the hypervisor.
    nic = agent.cli("plug", "vm", "--model", "e1000").stdout
    libvirtd.define("guest", nic, boot_files(tmp_path))
    libvirtd.virsh("start", "guest")
    wait_for_boot(client, GUEST)

    def ask(command):
        return shell(client, GUEST, command).strip()

    assert wait_until(lambda: ask("cat /dns"), "the lease") == "192.0.2.53 192.0.2.54"
    assert ask("cat /sys/class/net/eth0/mtu") == "1400"
    assert f"inet {GUEST}/24" in ask("ip address show eth0")
    routes = ask("ip route")
    assert "default via 192.0.2.1 " in routes
    assert "203.0.113.0/24 via 192.0.2.7 " in routes

    agent.kill()
    agent.start()
    agent.apply({"subnets": [SUBNET | {"dns_nameservers": ["192.0.2.55"]}]})
    ask("kill -USR1 $(cat /eth0.pid)")
    wait_until(lambda: ask("cat /dns") == "192.0.2.55", "the renewal")
    assert ask("cat /events").split() == ["bound", "renew"]
