"""`ovs-ctl restart`, as a package upgrade runs it, with Open vSwitch's own scripts."""

import re
from pathlib import Path

import pytest

from portwright.testing import wait_until
from tests.support.faults import assert_serves, contents, serving, wait_until_equal
from tests.support.host import Host
from tests.support.states import port

pytestmark = pytest.mark.slow

SCRIPTS = Path("/usr/share/openvswitch/scripts")
STOCK = "tcp:127.0.0.1:6633"


class OvsCtl:
    """Takes a sandbox's daemons over. The sandbox's variables keep every file in its folder."""

    def __init__(self, box):
        self._box = box
        # The scripts are the real ones, but for the one that would load the kernel's module.
        self._scripts = box.directory / "scripts"
        self._scripts.mkdir()
        for name in ("ovs-ctl", "ovs-lib"):
            (self._scripts / name).symlink_to(SCRIPTS / name)
        (self._scripts / "ovs-kmod-ctl").symlink_to("/bin/true")
        box.kill_vswitchd()
        box.kill_ovsdb()
        self("start")

    def __call__(self, command):
        box = self._box
        datapath = {"dummy": "--disable-system --enable-dummy", "netdev": "--disable-system"}
        result = box.run(
            *("env", f"TMPDIR={box.directory}", self._scripts / "ovs-ctl", command),
            *("--system-id=test", "--no-record-hostname", "--no-monitor", "--no-mlockall"),
            *("--no-force-corefiles", "--ovs-vswitchd-priority=0", "--ovsdb-server-priority=0"),
            f"--ovs-vswitchd-options={datapath.get(box.datapath, '')}",
        )
        box.kill_vswitchd()  # That process is long dead; this drops the sandbox's connection.
        pid = (box.rundir / "ovs-vswitchd.pid").read_text().strip()
        (control := box.rundir / "ovs-vswitchd.ctl").unlink(missing_ok=True)
        control.symlink_to(f"ovs-vswitchd.{pid}.ctl")
        assert box.switch_pid == int(pid)  # A probe watches this process's sockets.
        return result.stdout + result.stderr


@pytest.fixture
def ovs_ctl(sandbox):
    return OvsCtl(sandbox)


def start_host(box, *, limited, config=None):
    host = Host(box, config=config)
    unlimited = (o for o in serving() if o != port("a", "clients", qos_policy_id="gold"))
    host.load(*(serving() if limited else [*unlimited, port("a", "clients")]))
    assert any("meter:" in flow for flow in box.flows()) == limited
    assert_serves(host)
    return host


def changes_at_each_take_over(agent, count):
    def found():
        numbers = re.findall(r"in control of bridge \S+, after (\d+) changes", agent.log)
        return len(numbers) >= count and [int(number) for number in numbers]

    return wait_until(found, "the agent to take the bridge over")


@pytest.mark.parametrize("limited", [False, True])
def test_a_running_agent_finds_all_its_flows_restored(sandbox, ovs_ctl, limited):
    host = start_host(sandbox, limited=limited)
    before = contents(sandbox)
    # On a busy machine the meters may come too late, and the agent then loads the flows itself.
    for _ in range(5):
        earlier = len(changes_at_each_take_over(host.agent, 1))
        output = ovs_ctl("restart")
        changes = changes_at_each_take_over(host.agent, earlier + 1)[earlier:]
        wait_until_equal(host.agent)
        if "INVALID_METER" not in output:
            break
    assert "ovs-ofctl:" not in output and "Error" not in output, output
    assert changes == [0]
    assert contents(sandbox) == before
    assert_serves(host)


def test_flows_come_back_without_the_agent_on_a_bridge_that_was_the_stock_agents(sandbox, ovs_ctl):
    sandbox.add_bridge()
    sandbox.add_bridge("br-ex")
    for bridge in (sandbox.bridge, "br-ex"):
        sandbox.vsctl("set-controller", bridge, STOCK)
        sandbox.ofctl("add-flow", bridge, "cookie=0x1234,priority=0,actions=NORMAL")
    mapping = '[uplinks]\nbridge_mappings = { physnet1 = "br-ex" }'
    host = start_host(sandbox, limited=False, config=mapping)
    wait_until(lambda: host.agent.status()["switch"]["physical"]["br-ex"], "the mapped bridge")
    host.agent.stop()
    before = contents(sandbox), sandbox.flows("br-ex")
    ovs_ctl("restart")
    assert (contents(sandbox), sandbox.flows("br-ex")) == before
    assert_serves(host)


def test_without_the_agent_a_rate_limit_leaves_the_bridge_closed_until_it_starts(sandbox, ovs_ctl):
    """Nothing but the agent can give the new switch its meters."""
    host = start_host(sandbox, limited=True)
    before = contents(sandbox)
    host.agent.stop()
    assert "INVALID_METER" in ovs_ctl("restart")
    assert sandbox.flows() == []
    host.agent.start()
    wait_until_equal(host.agent)
    assert contents(sandbox) == before
    assert_serves(host)


def test_the_agent_writes_no_flow_during_the_wait_and_drops_an_old_controller(sandbox):
    """The script's steps, one at a time. Release 0.1.0 left the stock agent's controller."""
    host = start_host(sandbox, limited=True)
    sandbox.vsctl("set-controller", sandbox.bridge, STOCK)
    wait_until_equal(host.agent)
    before = contents(sandbox)
    saved = sandbox.run("env", f"TMPDIR={sandbox.directory}", SCRIPTS / "ovs-save", "save-flows",
                        sandbox.bridge).stdout  # fmt: skip
    sandbox.vsctl("set", "Open_vSwitch", ".", "other_config:flow-restore-wait=true")
    sandbox.restart_vswitchd()
    wait_until(lambda: not sandbox.vsctl("get-controller", sandbox.bridge), "its removal")
    wait_until(lambda: contents(sandbox)[2] == before[2], "the meters")
    assert not host.agent.status()["switch"]["connected"]
    assert sandbox.flows() == []

    sandbox.run("sh", input=saved)
    sandbox.vsctl("remove", "Open_vSwitch", ".", "other_config", "flow-restore-wait")
    assert changes_at_each_take_over(host.agent, 2)[1:] == [0]
    assert contents(sandbox) == before


def test_packets_to_the_agent_are_metered_again_after_a_restore_without_it(sandbox, ovs_ctl):
    """The switch takes such a flow without its meter, and never looks for the meter again."""
    host = start_host(sandbox, limited=False, config='extensions = ["log"]')

    def metered():
        packet = f"in_port={host.agent.port('c')['ofport']},udp,udp_dst=9"
        sender = "dl_src=fa:16:3e:ff:ff:ff,dl_dst=ff:ff:ff:ff:ff:ff"
        trace = sandbox.appctl("ofproto/trace", sandbox.bridge, f"{packet},{sender}")
        assert "controller(" in trace
        return "meter(" in trace

    assert metered()
    host.agent.stop()
    ovs_ctl("restart")
    assert_serves(host)
    host.agent.start()
    wait_until_equal(host.agent)
    assert metered()
