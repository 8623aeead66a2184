"""A host that runs the first release under Neutron is upgraded under traffic."""

import re
from contextlib import ExitStack

import pytest

from lab import PORTWRIGHT, Traffic, tcp, udp
from lab.processes import program
from portwright.testing import wait_until
from tests.support.faults import wait_until_equal
from tests.support.released import install_release, open_connection

SETTINGS = """
extensions = ["mirror", "log"]
[[extension.mirror.sessions]]
port = "{port}"
to = "{to}"
"""


@pytest.fixture
def host(cloud):
    host = cloud.add_host()
    yield host
    print(host.daemons.log(PORTWRIGHT)[-10_000:])
    cloud.remove_host(host)


def test_an_upgrade_loses_no_packet_and_cuts_no_connection(cloud, stock, host, tmp_path):
    release = install_release(tmp_path)

    def start_released():
        # That release needs Neutron beside it.
        command = (program("python"), release / "bin" / PORTWRIGHT, *host.files())
        since = len(host.daemons.log(PORTWRIGHT))
        host.daemons.start(PORTWRIGHT, *command, env={"PYTHONPATH": str(release)})
        host.wait_for_log("in step with Neutron", since)
        host.wait_until_serving()

    start_released()
    policy = cloud.api.create("qos/policies", {"name": "gold"})
    rules = f"qos/policies/{policy['id']}"
    cloud.api.create(f"{rules}/dscp_marking_rules", {"dscp_mark": 26})
    cloud.api.create(f"{rules}/bandwidth_limit_rules", {"max_kbps": 1_000_000})
    group, pairs = cloud.group(tcp(22), udp(5000)), []
    for network in map(cloud.network, ("vxlan", "vlan")):
        ours = cloud.port(network, host, [group], qos_policy_id=policy["id"])
        theirs = cloud.port(network, stock, [group])
        pairs.append((cloud.boot(host, ours), cloud.boot(stock, theirs)))
    here, there = pairs[0]
    collector = cloud.port(network, host, [], port_security_enabled=False)
    wire = host.box.add_wire(None, plug=False)
    host.plug([(wire.name, collector)])
    cloud.api.wait_for_status([collector["id"], *(vm.id for pair in pairs for vm in pair)])
    (settings := host.box.directory / "own.toml").write_text(
        SETTINGS.format(port=here.id, to=collector["id"])
    )
    host.settings["portwright"]["config_file"] = settings
    host.daemons.stop(PORTWRIGHT)
    start_released()
    meters = host.box.ofctl("dump-meters", "br-int").count("rate=1000000")
    assert meters == 2

    with ExitStack() as running:
        ways = [way for a, b in pairs for way in ((a, b), (b, a))]
        allowed = [running.enter_context(Traffic(*way, 5000)) for way in ways]
        denied = running.enter_context(Traffic(there, here, 5001))
        begins = [traffic.wait_until_flowing() for traffic in allowed]
        # Our guest is the client: its port would drop the server's packets as a new connection's.
        running.enter_context(open_connection(here.guest, there.guest, there.ip, 22))
        since = len(host.agent.log)
        host.restart_portwright()
        wait_until_equal(host.agent)
        ends = [traffic.wait_until_flowing() for traffic in allowed]

        wire.drain()
        wait_until(lambda: any(f[15] >> 2 == 26 for f in wire.drain()), "a marked copy")
        logged = len(host.agent.log)
        drop = re.compile(rf"drop .*5001.* at port {here.id}")
        wait_until(lambda: drop.search(host.agent.log, logged), "a drop to be logged")
    assert [t.lost(*span) for t, *span in zip(allowed, begins, ends, strict=True)] == [[]] * 4
    assert not denied.arrived
    assert host.box.ofctl("dump-meters", "br-int").count("rate=1000000") == meters
    assert "Traceback" not in host.agent.log[since:]
