"""Guaranteed bandwidth, on real packets and a real HTB queueing discipline.

Only the kernel's datapath hands a packet's queue to the NIC. So a run on that datapath counts
packets in the queues, and other runs check that the switch has chosen the queue.
"""

import re

import pytest

from portwright.testing import Sandbox, frames, wait_until
from tests.pipeline.lab import FAR, OPEN, A, B, C, Lab, config, state
from tests.support.underlay import add_physical

MINIMUM = {"type": "minimum_bandwidth", "min_kbps": 1000}
VLAN = {"provider:network_type": "vlan", "provider:physical_network": "wire"}


def desired(**rules):
    """`a`, `b` and `c` are on a VLAN. Each port that is named has a policy with these rules."""
    whole = state(**{name: {"qos_policy_id": name} for name in rules})
    whole["networks"][0] |= VLAN | {"provider:segmentation_id": 100}
    return whole | {"qos_policies": [{"id": name, "rules": own} for name, own in rules.items()]}


@pytest.fixture(scope="module")
def shared():
    with Sandbox() as box:
        assert box.datapath != "dummy", "this needs root: a rootless switch has no NIC to queue on"
        nic = add_physical(box)
        host = Lab(box, config([], '[uplinks]\nbridge_mappings = {wire = "br-ex"}'), desired())
        host.wires["nic"] = host.nic = nic
        yield host


@pytest.fixture
def host(shared):
    yield shared
    # LP 1977819: the last rule's removal clears the NIC.
    shared.apply(desired())
    wait_until(lambda: not (rows(shared) or classes(shared)), "the queues to go")
    assert shared.agent.status()["nic_queues"] == []


def rows(host):
    return host.box.vsctl("--bare", "--columns=_uuid", "list", "QoS", "--", "list", "Queue")


def classes(host):
    """The NIC's queues by rate: each one's number, ceiling and count of packets."""
    shown = host.box.run("tc", "-s", "class", "show", "dev", host.nic.name).stdout
    found = re.findall(r"1:(\w+) parent .*? rate (\S+) ceil (\S+).*\n Sent \d+ bytes (\d+)", shown)
    return {rate: (int(minor, 16) - 1, ceil, int(count)) for minor, rate, ceil, count in found}


def wait_for_queues(host, *rates):
    def made():
        found = {rate: rest for rate, rest in classes(host).items() if rest[0]}
        return found.keys() == set(rates) and found

    return wait_until(made, f"queues of {rates}")


def test_a_ports_packets_take_its_own_queue_which_has_no_low_ceiling(host):
    """LP 1977752."""
    host.apply(desired(a=[MINIMUM], b=[MINIMUM | {"min_kbps": 2000}]))
    queues = wait_for_queues(host, "1Mbit", "2Mbit")
    assert {ceiling for _, ceiling, _ in queues.values()} == {"34359Mbit"}
    for name, end, count in (("a", A, 3), ("b", B, 5), ("c", C, 7)):
        assert len(host.exchange(name, [frames.udp(end, FAR, OPEN)] * count)["nic"]) == count

    problems = host.agent.status()["nic_queues"]
    if host.box.datapath == "system":
        assert [classes(host)[rate][2] for rate in ("1Mbit", "2Mbit")] == [3, 5]
        assert problems == []
    else:
        flows = host.box.appctl("dpctl/dump-flows", "-m").splitlines()
        for end, rate in ((A, "1Mbit"), (B, "2Mbit")):
            chosen = rf"src={end.mac}.*set\(skb_priority\({queues[rate][0]:#x}\)\).*{host.nic.name}"
            assert any(re.search(chosen, flow) for flow in flows), flows
        assert "userspace" in problems[0]


def test_queues_follow_a_change_outlast_a_restart_and_are_repaired(host):
    host.apply(desired(a=[MINIMUM]))
    wait_for_queues(host, "1Mbit")
    host.apply(desired(a=[MINIMUM | {"min_kbps": 3000}]))
    queues, before = wait_for_queues(host, "3Mbit"), rows(host)
    assert host.agent.status()["repairs"]["count"] == 0
    assert host.restart() == 0
    assert (wait_for_queues(host, "3Mbit"), rows(host)) == (queues, before)

    host.box.vsctl("clear", "Port", host.nic.name, "qos", "--", "--all", "destroy", "QoS")
    assert wait_for_queues(host, "3Mbit")["3Mbit"][0] == queues["3Mbit"][0]
    assert rows(host).count("min-rate") == 1


def test_minimums_that_no_host_enforces_make_no_queue_and_leave_the_port_working(host):
    """LP 1949607."""
    rate = {"type": "minimum_packet_rate", "min_kpps": 1, "direction": "any"}
    rules = {"a": [MINIMUM | {"direction": "ingress"}, rate], "far": [MINIMUM], "b": [MINIMUM]}
    host.apply(desired(**rules))
    wait_for_queues(host, "1Mbit")
    assert rows(host).count("min-rate") == 1
    assert [len(host.agent.port(name)["warnings"]) for name in rules] == [2, 1, 0]
    assert (host.reached("a", "b"), host.reached("far", "tap")) == ({"b"}, {"tap"})


def test_a_minimum_and_the_receivers_limit_both_hold(host):
    """LP 1959567."""
    limit = {"type": "bandwidth_limit", "max_kbps": 8, "max_burst_kbps": 80, "direction": "ingress"}
    host.apply(desired(a=[MINIMUM], b=[limit]))
    wait_for_queues(host, "1Mbit")
    flood = frames.udp(A, frames.multicast("224.0.0.1"), OPEN, payload=bytes(958))
    arrived = host.exchange("a", [flood] * 60)
    assert 10 <= len(arrived["b"]) < len(arrived["nic"]) == 60


def test_the_operators_own_qos_on_the_nic_is_left_alone(host):
    nic = host.nic.name
    own = host.box.vsctl(
        *("set", "Port", nic, "qos=@q", "--", "--id=@q", "create", "QoS", "type=linux-noop")
    ).strip()
    host.apply(desired(a=[MINIMUM]))
    wait_until(lambda: "another's QoS" in str(host.agent.status()["nic_queues"]), "the warning")
    assert host.box.vsctl("get", "Port", nic, "qos").strip() == own
    assert "nic" in host.exchange("a", frames.udp(A, FAR, OPEN))
    host.box.vsctl("clear", "Port", nic, "qos", "--", "destroy", "QoS", own)
    wait_for_queues(host, "1Mbit")
