"""The Debian package, its units and the Ansible role, in a fresh Debian under a real systemd.

`make test-deb` runs this. pytest collects the file only where it is named.
"""

import json
import re
import sys
from pathlib import Path

import pytest

from lab.cloud import Cloud, endpoint, tcp
from lab.controller import TRANSPORT_URL
from lab.processes import VENV, write_ini
from portwright.testing import wait_until
from tests.deploy.container import PATIENCE, ROOT, booted
from tests.deploy.test_monitoring import metrics_in_use
from tests.support.states import port, state

pytestmark = pytest.mark.timeout(3600)

STOCK, OURS = "neutron-openvswitch-agent", "portwright-neutron-agent"
NONE, NET_ADMIN = 0, 1 << 12
SCRAPE = """python3 -c 'import socket
agent = socket.socket(socket.AF_UNIX)
agent.connect("/run/portwright/agent.sock")
agent.sendall(b"GET /metrics HTTP/1.0\\r\\n\\r\\n")
print(agent.makefile().read())'"""


@pytest.fixture
def package():
    return max((ROOT / "dist").glob("portwright_*.deb"), key=lambda path: path.stat().st_mtime)


def privileges(host, unit):
    """The user that a unit's process runs as, and its capabilities."""
    pid = host.property(unit, "MainPID")
    capabilities = re.search(r"CapEff:\t(\w+)", host.out(f"cat /proc/{pid}/status"))[1]
    return host.out(f"ps -o user:32= -p {pid}"), int(capabilities, 16)


def test_the_standalone_agent_is_installed_upgraded_and_removed(package):
    with booted(package.parent) as host:
        host.run(f"apt-get install --yes {package}")
        assert host.property("portwright", "ActiveState") == "inactive"
        assert host.run("/opt/portwright/bin/python -c 'import neutron'", check=False).returncode
        host.run("echo 'datapath = \"netdev\"' >/etc/portwright/portwright.toml")

        # The bridge does not exist yet, so its socket is made after the agent has started.
        host.run("systemctl enable --now portwright")
        assert host.property("portwright", "StatusText") == "In control of bridge br-int"
        assert privileges(host, "portwright") == ("portwright", NONE)
        assert host.run("setpriv --reuid=nobody ovs-vsctl --timeout=5 show", check=False).returncode

        host.run("portwright apply -", input=json.dumps(state(port("a"))))
        host.run("ip link add tap-a up type veth peer name far; ip link set far up")
        host.run("ovs-vsctl add-port br-int tap-a -- set Interface tap-a external_ids:iface-id=a")
        complete = "portwright status a | grep -q 'a: complete' && portwright verify"
        host.wait(complete)
        host.run("portwright doctor")

        for how in ("restart", "reload"):
            host.run(f"systemctl {how} openvswitch-switch")
            host.wait(complete)
        assert host.property("portwright", "NRestarts") == "0"

        before = host.property("portwright", "MainPID")
        host.run(f"dpkg --install {package}")
        assert host.property("portwright", "MainPID") not in (before, "0")
        host.wait(complete)

        host.run("apt-get purge --yes portwright")
        assert host.out("ls -d /opt/portwright /etc/portwright; pgrep -u portwright") == ""
        assert "portwright" not in host.out("getfacl /run/openvswitch/*")
        host.run("test -s /var/lib/portwright/state.sqlite")


def install_stock_agent(host, controller):
    """A compute host as an installer leaves it, with the lab's copy of the stock agent."""
    cable = f"link add container up master management type veth peer name eth0 netns {host.pid}"
    controller.namespace.ip([cable])
    host.run("ip address add 198.18.0.11/24 dev eth0; ip link set eth0 up")
    common = {
        "DEFAULT": {
            "host": "container",
            "transport_url": TRANSPORT_URL,
            "state_path": "/var/lib/neutron",
            "log_dir": "/var/log/neutron",
        },
        "oslo_concurrency": {"lock_path": "$state_path/lock"},
        "oslo_messaging_rabbit": {"use_queue_manager": True},
    }
    own = {
        "ovs": {"datapath_type": "netdev", "local_ip": "198.18.0.11"},
        "agent": {"root_helper": "env", "tunnel_types": "vxlan", "polling_interval": 1},
        "securitygroup": {"firewall_driver": "iptables_hybrid"},
    }
    files = {"neutron.conf": common, "plugins/ml2/openvswitch_agent.ini": own}
    for name, sections in files.items():
        host.write(f"/etc/neutron/{name}", write_ini(host.directory / "ini", sections).read_text())
    arguments = " ".join(f"--config-file /etc/neutron/{name}" for name in files)
    host.write(
        f"/etc/systemd/system/{STOCK}.service",
        f"[Service]\nEnvironment=PATH={VENV}/bin:/usr/sbin:/usr/bin\n"
        f"ExecStart={VENV}/bin/{STOCK} {arguments}\nTimeoutStopSec=15\n"
        "[Install]\nWantedBy=multi-user.target\n",
    )
    host.run(
        "useradd --system --user-group neutron\n"
        "install -d -o neutron -m 750 /var/lib/neutron /var/lib/neutron/lock /var/log/neutron\n"
        "chown -R root:neutron /etc/neutron; chmod -R o= /etc/neutron\n"
        f"systemctl enable --now {STOCK}"
    )


def boot_hybrid(host, name, port):
    """A guest that listens at TCP ports 80 and 81, plugged as Nova plugs it."""
    tap, bridge, inner, outer = (f"{p}{port['id'][:11]}" for p in ("tap", "qbr", "qvb", "qvo"))
    host.run(f"""
        ip netns add {name}
        ip link add {bridge} up type bridge ageing_time 0
        ip link add {tap} up master {bridge} type veth peer name eth0 netns {name}
        ip link add {inner} up master {bridge} type veth peer name {outer}
        ip link set {outer} up
        ip -n {name} link set eth0 up address {port["mac_address"]}
        ip -n {name} address add {endpoint(port).ip}/16 dev eth0
        ip netns exec {name} ethtool -K eth0 tx off
        ovs-vsctl add-port br-int {outer} tag=4095 -- set Interface {outer} \
            external_ids:iface-id={port["id"]} external_ids:attached-mac='"{port["mac_address"]}"'
        for number in 80 81; do
            systemd-run ip netns exec {name} python3 -m http.server $number
        done""")


def test_the_role_moves_a_hybrid_host_and_takes_it_back(package):
    with Cloud() as cloud, booted(VENV, Path(sys.base_prefix), ROOT / "src") as host:
        install_stock_agent(host, cloud.controller)
        wait_until(lambda: cloud.controller.sql("select 1 from agents"), "the agent", PATIENCE)
        network, group = cloud.network(), cloud.group(tcp(80))
        bound = {"binding:host_id": "container", "device_owner": "compute:nova"}
        ports = {name: cloud.port(network, None, [group], **bound) for name in ("client", "server")}
        for name, each in ports.items():
            boot_hybrid(host, name, each)

        def connecting(number):
            address = (endpoint(ports["server"]).ip, number)
            code = f"import socket; socket.create_connection({address}, 3)"
            return f'ip netns exec client python3 -c "{code}"'

        def only_port_80_is_open():
            host.wait(connecting(80))
            return "timed out" in host.run(connecting(81), check=False).stderr

        def running():
            return [u for u in (STOCK, OURS) if host.property(u, "ActiveState") == "active"]

        # The stock agent opens a port before it filters it.
        wait_until(only_port_80_is_open, "the stock agent's rules")
        assert "neutron-openvswi" in host.out("iptables-save")

        refused = host.ansible("move", portwright_package=str(package))
        assert refused.returncode and "set portwright_accept_changes" in refused.stdout
        assert running() == [STOCK]

        assert host.ansible("move", portwright_accept_changes=True).returncode == 0
        assert privileges(host, OURS) == ("neutron", NET_ADMIN)
        host.wait("! iptables-save | grep -q neutron-openvswi")
        assert only_port_80_is_open()
        host.run(f"systemctl start {STOCK}; systemctl reload {OURS}")
        assert running() == [OURS]
        host.run(f"grep -q 'in step with Neutron' /var/log/neutron/{OURS}.log")
        exported = set(re.findall(r"(?m)^\w+", host.out(SCRAPE)))

        cloud.rule(group, tcp(81))
        host.wait(connecting(81))
        again = host.ansible("move", portwright_accept_changes=True)
        assert again.returncode == 0 and "changed=0" in again.stdout

        assert host.ansible("back").returncode == 0
        assert running() == [STOCK]
        host.wait(connecting(80))
        assert "neutron-openvswi" in host.out("iptables-save")
    assert metrics_in_use() - exported == set()
