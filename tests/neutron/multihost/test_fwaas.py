"""The real neutron-fwaas plugin, with two of our hosts and one that is adopted.

The security groups let in TCP ports 80 to 89. The guests listen on 80, 81, 82 and 90.
"""

import json
from uuid import uuid4

import pytest

from lab import FWAAS, PORTWRIGHT, STOCK, Cloud, tcp
from portwright.testing import wait_until

GROUPS, POLICIES, RULES = (f"fwaas/firewall_{kind}" for kind in ("groups", "policies", "rules"))
NUMBERS = (80, 81, 82, 90)


@pytest.fixture(scope="module")
def cloud():
    with Cloud(plugins=[FWAAS]) as cloud:
        yield cloud


def add_host(cloud, name):
    host = cloud.add_host(name)
    host.settings["agent"]["extensions"] = "qos,fwaas_v2"
    host.settings["fwaas"] = {"firewall_l2_driver": "ovs"}
    return host


@pytest.fixture(scope="module")
def hosts(cloud):
    hosts = [add_host(cloud, f"firewall-{n}") for n in ("one", "two")]
    for host in hosts:
        host.start_portwright()
    yield hosts
    for host in hosts:
        print(host.agent.log[-5000:])
        assert "Traceback" not in host.agent.log


class Site:
    """A network with a server and its clients, and the server's firewall group."""

    def __init__(self, cloud, server_host, *client_hosts, secured=True):
        self.cloud, self.api, self.network = cloud, cloud.api, cloud.network()
        groups = [cloud.group(tcp(80) | {"port_range_max": 89})]
        self.server = self.boot(server_host, groups * secured, port_security_enabled=secured)
        self.clients = [self.boot(host, groups) for host in client_hosts]
        self.group = None

    def boot(self, host, groups, **fields):
        # The plugin would put a guest's port in the default group as it is bound.
        port = self.cloud.port(self.network, host, groups, device_owner="", **fields)
        port = self.api.update("ports", port["id"], {"device_owner": "compute:nova"})
        vm = self.cloud.boot(host, port)
        self.api.wait_for_status([vm.id])
        for number in NUMBERS:
            vm.guest.listen(number)
        return vm

    def rule(self, action, port=None, **fields):
        wanted = {"action": action, "protocol": "tcp", "destination_port": port, **fields}
        return self.api.create(RULES, wanted)["id"]

    def protect(self, *rules):
        self.policy = self.api.create(POLICIES, {"firewall_rules": list(rules)})["id"]
        wanted = {"ingress_firewall_policy_id": self.policy, "ports": [self.server.id]}
        self.group = self.api.create(GROUPS, wanted)["id"]
        self.wait_for("ACTIVE")

    def wait_for(self, status, group=None):
        def reached():
            found = self.api.request("GET", f"{GROUPS}/{group or self.group}")
            return found["firewall_group"]["status"] == status

        wait_until(reached, f"the firewall group to be {status}")

    def open_to(self, client):
        return {n for n in NUMBERS if client.guest.connects(self.server.ip, n, timeout=1.5)}

    def expect(self, *numbers):
        for client in self.clients:
            wait_until(lambda c=client: self.open_to(c) == set(numbers), f"only {numbers} to open")


def test_a_group_made_with_the_client_filters_and_follows_every_change(cloud, hosts):
    site = Site(cloud, hosts[0], *hosts)
    near, far = site.clients
    site.expect(80, 81, 82)

    def firewall(*words):
        return cloud.openstack("firewall", "group", *words)

    name = uuid4().hex
    firewall(
        "rule",
        "create",
        "--name",
        f"no-{name}",
        "--protocol",
        "tcp",
        "--action",
        "reject",
        "--destination-port",
        "81",
    )
    rest = site.rule("allow", "80:90")
    firewall("policy", "create", name, "--firewall-rule", f"no-{name}", "--firewall-rule", rest)
    firewall("create", "--name", name, "--ingress-firewall-policy", name, "--port", site.server.id)
    site.group = site.api.find(GROUPS, f"name={name}")[0]["id"]
    site.wait_for("ACTIVE")
    # ACTIVE means that it is in the switch. The security group keeps 90 closed.
    assert site.open_to(near) == site.open_to(far) == {80, 82}
    assert not site.server.guest.connects(near.ip, 80, timeout=1.5)
    asked = "--direction", "ingress", "--protocol", "tcp", "--port", "81", "--remote", far.ip
    assert (
        f"rule no-{name}, number 1" in hosts[0].agent.cli("explain", site.server.id, *asked).stdout
    )

    only_far = site.rule("deny", "82", source_ip_address=far.ip)
    firewall("policy", "add", "rule", name, only_far)
    site.wait_for("ACTIVE")
    assert (site.open_to(near), site.open_to(far)) == ({80, 82}, {80})
    site.api.update(RULES, only_far, {"enabled": False})
    site.wait_for("ACTIVE")
    assert site.open_to(far) == {80, 82}
    assert "firewall groups: 1," in json.dumps(hosts[0].agent.status()["features"])
    assert "firewall groups:" not in json.dumps(hosts[1].agent.status()["features"])

    site.api.update(GROUPS, site.group, {"ports": []})
    site.wait_for("INACTIVE")
    assert site.open_to(far) == {80, 81, 82}
    assert site.server.guest.connects(near.ip, 80)
    firewall("delete", name)
    assert "firewall groups:" not in json.dumps(hosts[0].agent.status()["features"])


def test_a_port_without_port_security_is_filtered_and_catches_up_after_a_stop(cloud, hosts):
    site = Site(cloud, hosts[0], hosts[1], secured=False)
    rule = site.rule("allow", "90")
    site.protect(rule)
    site.expect(90)
    hosts[0].daemons.stop(PORTWRIGHT)
    site.api.update(RULES, rule, {"destination_port": "81"})
    site.expect(90)
    hosts[0].start_portwright()
    site.wait_for("ACTIVE")
    site.expect(81)
    assert hosts[0].agent.cli("verify").returncode == 0


def test_a_newly_bound_port_gets_its_projects_default_group(cloud, hosts):
    project = {"project_id": uuid4().hex}
    site = Site(cloud, hosts[1], hosts[0])
    site.api.create(GROUPS, project)  # The plugin makes the default group with the first other.
    (default,) = site.api.find(GROUPS, f"name=default&project_id={project['project_id']}")
    rule = site.rule("allow", "81", **project)
    site.api.request(
        "PUT",
        f"{POLICIES}/{default['ingress_firewall_policy_id']}/insert_rule",
        {"firewall_rule_id": rule},
    )
    port = cloud.port(site.network, None, [], port_security_enabled=False, **project)
    bound = {"binding:host_id": hosts[1].name, "device_owner": "compute:nova"}
    site.server = cloud.boot(hosts[1], site.api.update("ports", port["id"], bound))
    for number in NUMBERS:
        site.server.guest.listen(number)
    site.wait_for("ACTIVE", default["id"])
    site.expect(81)


def test_a_group_that_cannot_be_enforced_is_an_error_and_closes_only_its_port(cloud, hosts):
    site, other = Site(cloud, hosts[0], hosts[1]), Site(cloud, hosts[0], hosts[1])
    rule = site.rule("allow", "80")
    site.protect(rule)
    # Each of these takes 900 flows.
    wide = [site.rule("deny", "1:65534", source_port="1:65534") for _ in range(223)]
    site.api.update(POLICIES, site.policy, {"firewall_rules": [rule, *wide]})
    site.wait_for("ERROR")
    site.expect()
    other.expect(80, 81, 82)
    assert f"firewall group {site.group} is in ERROR" in " ".join(
        hosts[0].agent.cli("status").stdout.split()
    )
    site.api.update(POLICIES, site.policy, {"firewall_rules": [rule]})
    site.wait_for("ACTIVE")
    site.expect(80)


def test_a_group_holds_through_an_adoption(cloud, hosts):
    host = add_host(cloud, "firewall-adopted")
    host.start(STOCK)
    cloud.wait_for_agents(host)
    site = Site(cloud, host, hosts[0])
    site.policy = site.api.create(
        POLICIES,
        {
            "firewall_rules": [
                site.rule("allow", "80", source_ip_address="192.0.2.0/24"),
                site.rule("allow", "81"),
            ]
        },
    )["id"]
    site.api.create(GROUPS, {"ingress_firewall_policy_id": site.policy, "ports": [site.server.id]})
    site.expect(80, 81)  # The stock driver does not look at a rule's addresses.
    report = " ".join(host.portwright("preflight").stdout.split())
    assert "firewall rules would match only their own addresses" in report
    host.daemons.stop(STOCK)
    host.start_portwright()
    site.expect(81)
    assert "Traceback" not in host.agent.log
