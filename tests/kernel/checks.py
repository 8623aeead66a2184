"""What only the kernel's datapath does. pytest collects this file only where it is named."""

from portwright.testing import frames, wait_until
from tests.support.faults import reply, request, serving_host, wait_until_equal, zone_limits
from tests.support.states import A, C, R


def test_the_kernel_forwards_limits_connections_and_keeps_them_across_a_restart(sandbox):
    host = serving_host(sandbox, config="max_connections_per_port = 5")
    assert sandbox.appctl("dpctl/dump-dps") == "system@ovs-system"
    assert host.send("a", request()) == {"b"}

    wait_until(lambda: list(zone_limits(sandbox).values()) == [5] * 4, "the limits")
    opening = [("c", frames.udp(C, R, 7, source_port=1000 + number)) for number in range(6)]
    assert host.send_each(opening) == [{"router"}] * 5 + [set()]
    assert host.send("a", frames.udp(A, R, 7)) == {"router"}

    # The kernel forgets a UDP exchange after 30 s, which an emulated restart may take.
    sandbox.run("tee", "/proc/sys/net/netfilter/nf_conntrack_udp_timeout", input="3600")
    assert host.send("a", request()) == {"b"}
    sandbox.restart_vswitchd()
    wait_until_equal(host.agent)
    sandbox.settle()
    assert host.send("b", reply()) == {"a"}


def test_by_default_the_kernel_limits_no_port_and_an_earlier_limit_is_lifted(sandbox):
    host = serving_host(sandbox, config="max_connections_per_port = 5")
    wait_until(lambda: list(zone_limits(sandbox).values()) == [5] * 4, "the limits")
    host.agent.stop()
    sandbox.start_agent()
    wait_until(lambda: not any(zone_limits(sandbox).values()), "the limits to go")
    opening = [("c", frames.udp(C, R, 7, source_port=1000 + number)) for number in range(6)]
    assert host.send_each(opening) == [{"router"}] * 6
