"""A host on the kernel datapath under Neutron, beside a stock host on the userspace datapath.

`make test-kernel-openstack` runs these. pytest collects this file only where it is named.
"""

from contextlib import ExitStack

import pytest

from lab import PORTWRIGHT, STOCK, Cloud, Traffic, tcp
from portwright.testing import wait_until
from tests.neutron.pairs import boot_pair

pytestmark = [pytest.mark.slow, pytest.mark.openstack, pytest.mark.timeout(3600)]

# Each datagram is a call into the guest, and its agent needs the emulated CPU too.
RATE = 4
SILENCE = 5


@pytest.fixture(scope="module")
def cloud():
    with Cloud() as cloud:
        cloud.add_host("stock").start(STOCK)
        cloud.wait_for_agents(cloud.hosts["stock"])
        yield cloud


@pytest.fixture(params=["openvswitch", "iptables_hybrid"])
def firewall(request):
    return request.param


@pytest.fixture
def host(cloud, firewall):
    name = f"kernel-{firewall.replace('_', '-')}"
    host = cloud.add_kernel_host(name, {"securitygroup": {"firewall_driver": firewall}})
    host.start(STOCK)
    yield host
    for agent in (STOCK, PORTWRIGHT):
        print(host.daemons.log(agent)[-10_000:])
    cloud.remove_host(host)


def assert_filters(source, target, allowed, denied):
    wait_until(lambda: source.guest.connects(target.ip, allowed), f"port {allowed} to answer")
    assert not source.guest.connects(target.ip, denied, timeout=SILENCE)


def print_losses(step, streams, begins, ends):
    for traffic, first, last in zip(streams, begins, ends, strict=True):
        print(f"{step} lost {len(traffic.lost(first, last))} of {last - first} datagrams")


def test_a_kernel_host_is_adopted_enforces_its_rules_and_is_released(cloud, host, firewall):
    stock = cloud.hosts["stock"]
    cloud.wait_for_agents(host)
    assert host.box.appctl("dpctl/dump-dps") == "system@ovs-system"
    pairs = [boot_pair(cloud, stock, host, kind) for kind in ("vxlan", "vlan")]
    assert host.has_hybrid_rules() == (firewall == "iptables_hybrid")
    checked = host.portwright("preflight")
    assert checked.returncode == 0, checked

    with ExitStack() as running:
        ways = [way for a, b, _, _ in pairs for way in ((a, b), (b, a))]
        allowed = [running.enter_context(Traffic(*way, 5000, RATE)) for way in ways]
        denied = [running.enter_context(Traffic(*way, 5001, RATE)) for way in ways[::2]]
        before = [traffic.wait_until_flowing() for traffic in allowed]
        host.daemons.stop(STOCK)
        host.start_portwright()
        wait_until(lambda: not host.has_hybrid_rules(), "the iptables rules to go")
        wait_until(lambda: "br-tun" not in host.box.vsctl("list-br"), "the tunnel bridge to go")
        adopted = [traffic.wait_until_flowing() for traffic in allowed]
        host.restart_portwright()
        restarted = [traffic.wait_until_flowing() for traffic in allowed]
    print_losses("the adoption", allowed, before, adopted)
    assert [t.lost(*s) for t, *s in zip(allowed, adopted, restarted, strict=True)] == [[]] * 4
    assert [len(traffic.arrived) for traffic in denied] == [0, 0]

    for there, here, network, group in pairs:
        assert_filters(there, here, allowed=22, denied=23)
        own = cloud.group(tcp(23, remote_group_id=group["id"]))
        new = cloud.boot(host, cloud.port(network, host, [own]))
        cloud.api.wait_for_status([new.id])
        for port in (22, 23):
            new.guest.listen(port)
        assert_filters(there, new, allowed=23, denied=22)
        assert_filters(new, there, allowed=22, denied=23)

        for rule in cloud.api.find("security-group-rules", f"security_group_id={own['id']}"):
            cloud.api.delete("security-group-rules", rule["id"])
        cloud.rule(own, tcp(22))
        assert_filters(there, new, allowed=22, denied=23)
        assert not new.guest.connects(there.ip, 22, timeout=SILENCE)

    assert host.agent.request("POST", "/v1/verify")["verdict"] == "equal"
    assert "Traceback" not in host.agent.log

    with ExitStack() as running:
        allowed = [running.enter_context(Traffic(*way, 5000, RATE)) for way in ways]
        denied = [running.enter_context(Traffic(*way, 5001, RATE)) for way in ways[::2]]
        before = [traffic.wait_until_flowing() for traffic in allowed]
        host.daemons.stop(PORTWRIGHT)
        released = host.portwright("release")
        assert released.returncode == 0, released
        host.start(STOCK)
        finished = host.portwright("release", "--finish", "--timeout", "550")
        assert finished.returncode == 0, finished
        wait_until(lambda: not host.has_portwright_flows(), "our flows to go")
        after = [traffic.wait_until_flowing() for traffic in allowed]
    print_losses("the release", allowed, before, after)
    assert [len(traffic.arrived) for traffic in denied] == [0, 0]
    assert host.has_hybrid_rules() == (firewall == "iptables_hybrid")
    for there, here, _, _ in pairs:
        assert_filters(there, here, allowed=22, denied=23)
