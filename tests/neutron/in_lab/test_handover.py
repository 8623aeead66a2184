"""A live host goes from the stock agent to ours and back, under traffic."""

import json
from contextlib import ExitStack

import pytest

from lab import PORTWRIGHT, STOCK, Traffic, seed_rules, tcp
from lab.processes import program
from portwright.testing import wait_until


@pytest.fixture
def host(cloud, request):
    host = cloud.add_host()
    host.settings["securitygroup"]["firewall_driver"] = request.param
    host.start(STOCK)
    cloud.wait_for_agents(host)
    yield host
    for agent in (STOCK, PORTWRIGHT):
        print(host.daemons.log(agent)[-10_000:])
    cloud.remove_host(host)


@pytest.mark.parametrize("host", ["openvswitch", "iptables_hybrid"], indirect=True)
def test_a_host_is_adopted_and_released_and_no_denied_packet_passes(cloud, stock, host, pair):
    hybrid = host.settings["securitygroup"]["firewall_driver"] == "iptables_hybrid"
    pairs = [pair(stock, host, kind) for kind in ("vxlan", "vlan")]
    there, here, network, group = pairs[0]
    assert host.has_hybrid_rules() == hybrid
    # As Octavia plugs it: an internal port, with no Linux bridge whatever the firewall.
    service = cloud.port(network, host, [group], device_owner="Octavia:health-mgr")
    host.box.vsctl(
        *("add-port", "br-int", "o-hm0", "--", "set", "Interface", "o-hm0", "type=internal"),
        f"external_ids:iface-id={service['id']}",
        f'external_ids:attached-mac="{service["mac_address"]}"',
    )
    cloud.api.wait_for_status([service["id"]])
    checked = host.portwright("preflight")
    assert (checked.returncode, "o-hm0" in checked.stdout) == (0, hybrid), checked
    with ExitStack() as running:
        ways = [way for a, b, _, _ in pairs for way in ((a, b), (b, a))]
        allowed = [running.enter_context(Traffic(*way, 5000)) for way in ways]
        denied = [running.enter_context(Traffic(a, b, 5001)) for a, b, _, _ in pairs]

        def interruptions(begins):
            ends = [traffic.wait_until_flowing() for traffic in allowed]
            return ends, [
                round(t.interruption(*s), 2) for t, *s in zip(allowed, begins, ends, strict=True)
            ]

        marks = [traffic.wait_until_flowing() for traffic in allowed]
        host.daemons.stop(STOCK)
        host.start_portwright()
        wait_until(lambda: not host.has_hybrid_rules(), "the iptables rules to go")
        wait_until(lambda: "br-tun" not in host.box.vsctl("list-br"), "the tunnel bridge to go")
        marks, gaps = interruptions(marks)
        print("seconds lost to the adoption:", gaps)
        cloud.rule(group, tcp(23))
        wait_until(lambda: there.guest.connects(here.ip, 23), "a new rule to allow")

        refused = host.portwright("release")
        assert (refused.returncode, "still running" in refused.stderr) == (1, True)
        host.daemons.stop(PORTWRIGHT)
        released = host.portwright("release")
        assert (released.returncode, "o-hm0" in released.stdout) == (0, hybrid), released.stderr
        host.start(STOCK)
        print("seconds lost to the release:", interruptions(marks)[1])
    assert [len(traffic.arrived) for traffic in denied] == [0, 0]
    assert host.has_hybrid_rules() == hybrid
    wait_until(lambda: not host.has_portwright_flows(), "our flows to go")


@pytest.mark.parametrize("host", ["openvswitch"], indirect=True)
def test_preflight_lists_what_would_change_and_release_refuses_to_unfilter(cloud, host):
    network, group = cloud.network(), cloud.group(tcp(22), stateful=False)
    everything, *_ = seed_rules(cloud.controller, group, [{"direction": "ingress", "protocol": 0}])
    (portless,) = seed_rules(cloud.controller, group, [tcp(5) | {"protocol": "udplite"}])
    vm = cloud.boot(host, cloud.port(network, host, [group]))
    cloud.api.wait_for_status([vm.id])

    host.settings["agent"]["extensions"] = "qos,local_ip"
    result = host.portwright("preflight", "--json")
    findings = json.loads(result.stdout)
    assert (result.returncode, findings["ports"]) == (1, 1)
    assert findings["unsupported"] == [
        "[agent] extensions: Portwright does not implement the extension local_ip"
    ]
    for word in (everything, portless, "stateless"):
        assert any(word in line for line in findings["changes"]), findings

    host.settings["agent"]["extensions"] = "qos"
    beside = host.box.run(program(PORTWRIGHT), *host.files(), check=False)
    assert (beside.returncode, "stop it first" in beside.stderr) == (1, True)

    host.daemons.stop(STOCK)
    host.start_portwright()
    host.daemons.stop(PORTWRIGHT)
    flows = host.box.flows()
    for driver in ("iptables_hybrid", "noop"):
        host.settings["securitygroup"]["firewall_driver"] = driver
        refused = host.portwright("release")
        assert (refused.returncode, vm.id in refused.stderr) == (1, True)
    assert host.box.flows() == flows
