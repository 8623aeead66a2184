"""Hosts with the settings that Kolla-Ansible and OpenStack-Ansible write.

The queues' settings hold for a whole cloud, so this has a lab of its own. Its name sorts first, so
that lab is gone before the others' starts.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from lab import PORTWRIGHT, STOCK, Cloud, Traffic, tcp
from lab.controller import TLS_TRANSPORT_URL
from lab.processes import merged, program
from portwright.testing import wait_until

NEUTRON = 42435  # The user's number in Kolla's images.
QUEUES = {
    "use_queue_manager": True,
    "heartbeat_in_pthread": False,
    "rabbit_quorum_queue": True,
    "rabbit_transient_quorum_queue": True,
    "rabbit_stream_fanout": True,
    "rabbit_qos_prefetch_count": 1,
}
HYBRID = "neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver"


@pytest.fixture(scope="module")
def cloud():
    with Cloud(shared={"oslo_messaging_rabbit": QUEUES}) as cloud:
        yield cloud
        for host in cloud.hosts.values():
            for log in host.box.directory.rglob(f"{PORTWRIGHT}.log"):
                print(log, log.read_text()[-6000:])


def like_kolla(host, certificate):
    home = host.box.directory / "neutron"
    (home / "log").mkdir(parents=True)
    (control,) = host.box.rundir.glob("ovsdb-server*.ctl")
    host.box.run("ovs-appctl", "-t", control, "ovsdb-server/add-remote", "ptcp:6640:127.0.0.1")
    own = {
        "DEFAULT": {
            "transport_url": TLS_TRANSPORT_URL,
            "log_dir": home / "log",
            "use_stderr": False,
            "state_path": home,
            "api_workers": 5,
        },
        "oslo_concurrency": {"lock_path": "$state_path/tmp"},
        "oslo_messaging_rabbit": {
            "hostname": host.name,
            "ssl": True,
            "ssl_ca_file": shutil.copy(certificate, home),
        },
        "ovs": {"ovsdb_connection": "tcp:127.0.0.1:6640", "ovsdb_timeout": 10},
        "securitygroup": {"firewall_driver": HYBRID},
    }
    host.settings = merged(host.settings, own)
    return home


def like_openstack_ansible(host, certificate):
    query = f"ssl=1&ssl_version=TLSv1_2&ssl_ca_file={certificate}"
    own = {
        "DEFAULT": {
            "transport_url": f"{TLS_TRANSPORT_URL}?{query}",
            "use_journal": True,
            "use_stderr": False,
            "executor_thread_pool_size": 64,
        },
        "oslo_messaging_rabbit": {"hostname": f"{host.name}-neutron", "rpc_conn_pool_size": 30},
        "agent": {"enable_distributed_routing": False, "extensions": ""},
        "securitygroup": {"firewall_driver": "iptables_hybrid", "enable_ipset": True},
    }
    host.settings = merged(host.settings, own)


def run_as_neutron(host, home):
    """Gives the user what the shipped units give it: its folders, the sockets, CAP_NET_ADMIN."""
    box = host.box
    (state := Path(box.env["PORTWRIGHT_STATE_DIR"])).mkdir()
    for path in (box.directory, box.rundir, state, home, *home.rglob("*")):
        os.chown(path, NEUTRON, NEUTRON)
    # The switch makes a bridge's socket anew when its protocols or controllers change.
    share = f"find {box.rundir} -type s -exec chown {NEUTRON} {{}} +"
    box.run("sh", "-c", share)
    box.spawn("sh", "-c", f"while sleep 0.2; do {share}; done")
    capabilities = "-all,+net_admin"
    folders = (*Path(__file__).parents, *Path(sys.executable).resolve().parents)
    if any(not folder.stat().st_mode & 0o001 for folder in folders):
        capabilities += ",+dac_read_search"  # The checkout or Python is in a private folder.
    user = (f"--reuid={NEUTRON}", f"--regid={NEUTRON}", "--clear-groups")
    sets = (f"--{name}={capabilities}" for name in ("inh-caps", "ambient-caps", "bounding-set"))
    host.prefix = ("setpriv", *user, *sets)


def test_the_agents_environment_has_no_neutron():
    assert program(PORTWRIGHT).parent == Path(sys.executable).parent
    assert subprocess.run([sys.executable, "-c", "import neutron"], capture_output=True).returncode


def test_a_host_is_adopted_under_traffic_and_serves_a_new_guest(cloud, pair):
    network_node, kolla, osa = map(cloud.add_host, ("network", "kolla", "osa"))
    home = like_kolla(kolla, cloud.controller.certificate)
    like_openstack_ansible(osa, cloud.controller.certificate)
    kolla.box.run("iptables", "-A", "FORWARD", "-j", "REJECT")
    for host, agent in (
        (network_node, STOCK),
        (network_node, "neutron-dhcp-agent"),
        (kolla, STOCK),
    ):
        host.start(agent)
    osa.start_portwright()
    cloud.wait_for_agents(network_node, 2)
    cloud.wait_for_agents(kolla)
    there, here, _, group = pair(osa, kolla)

    run_as_neutron(kolla, home)
    result = kolla.portwright("preflight", "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    findings = json.loads(result.stdout)
    assert findings["ports"] == 1
    for name in ("ovsdb_connection", "ovsdb_timeout", "api_workers", "root_helper"):
        assert name in "".join(findings["no_effect"])
    assert "ICMPv6" in "".join(findings["changes"])
    assert "does not filter IPv4" not in "".join(findings["changes"])

    log = home / f"log/{PORTWRIGHT}.log"
    assert not log.exists()
    with ExitStack() as running:
        ways = ((there, here), (here, there))
        allowed = [running.enter_context(Traffic(*way, 5000)) for way in ways]
        denied = running.enter_context(Traffic(there, here, 5001))
        for traffic in allowed:
            traffic.wait_until_flowing()
        kolla.daemons.stop(STOCK)
        kolla.start(PORTWRIGHT)
        kolla.daemons.wait(
            lambda: log.exists() and "removed the stock agent's iptables" in log.read_text(),
            "the adoption",
        )
        for traffic in allowed:
            traffic.wait_until_flowing()
    assert not denied.arrived
    assert log.stat().st_uid == NEUTRON
    kolla.wait_until_serving()
    assert kolla.agent.status()["repairs"]["count"] == 0

    network = cloud.network(dhcp=True)
    new, peer = (
        cloud.boot(host, cloud.port(network, host, [group]), dhcp=True) for host in (kolla, osa)
    )
    for vm in (new, peer):
        assert vm.guest.lease(120).address == vm.ip
    cloud.api.wait_for_status([new.id, peer.id])
    for port in (22, 23):
        new.guest.listen(port)
    wait_until(lambda: peer.guest.connects(new.ip, 22), "the new guest to answer")
    assert not peer.guest.connects(new.ip, 23)
    cloud.rule(group, tcp(23))
    wait_until(lambda: peer.guest.connects(new.ip, 23), "a push over a stream to be heard")

    kolla.daemons.stop(PORTWRIGHT)
    released = kolla.portwright("release")
    assert released.returncode == 0, released.stderr
    assert "portwright" not in kolla.box.run("iptables-save").stdout
    assert "Traceback" not in log.read_text() + osa.agent.log
