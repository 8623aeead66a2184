"""Real clients configure themselves from a state file alone, and renew across a restart."""

import json
import shlex
import signal
from pathlib import Path

import pytest

from portwright.testing import Kernel, wait_until
from tests.support.states import A6, R6, A, R, network, open_group, port, router, state

SLAAC = "2001:db8::f816:3eff:fe00:1"
V4 = {
    "id": "v4",
    "network_id": "net",
    "cidr": "10.0.0.0/24",
    "gateway_ip": R.ip,
    "dns_nameservers": ["10.0.0.53"],
    "host_routes": [{"destination": "10.9.0.0/16", "nexthop": "10.0.0.9"}],
}
V6 = {"id": "v6", "network_id": "net", "cidr": "2001:db8::/64", "dns_nameservers": ["2001:db8::53"]}
# It notes what the client was told, and sets the address so that the client can renew by unicast.
SCRIPT = """#!/bin/sh
case ${reason:-$1} in
    bound) ip address add $ip/$mask dev eth0 ;;
    BOUND) ip address add $new_ip_address/$new_subnet_mask dev eth0 ;;
esac
{ echo "event=${reason:-$1}"; env; echo; } >>"$0.log"
"""
DHCLIENT = """
option routes code 121 = array of unsigned integer 8;
request subnet-mask, routers, domain-name-servers, interface-mtu, routes,
    dhcp6.name-servers, dhcp6.domain-search;
"""


def desired(*subnets, **fields):
    ports = port("a", "open", **fields), router()
    net = network(mtu=1400, dns_domain="example.org")
    return state(net, open_group(), *ports, *(("subnets", each) for each in subnets))


class Client:
    def __init__(self, sandbox):
        self.guest = sandbox.add_guest("a", A.mac)
        self._folder = sandbox.directory
        self._script = self._folder / "script"
        self._script.write_text(SCRIPT)
        self._script.chmod(0o755)
        self._log = self._folder / "script.log"
        self._log.touch()

    def udhcpc(self):
        asked = "-O", "mtu", "-O", "staticroutes"
        return self.guest.spawn("busybox", "udhcpc", "-f", "-i", "eth0", "-s", self._script, *asked)

    def dhclient(self, *flags):
        (self._folder / "conf").write_text(DHCLIENT)
        (self._folder / "leases").touch()
        files = {"-cf": "conf", "-lf": "leases", "-pf": "pid", "-sf": "script"}
        words = (word for flag, name in files.items() for word in (flag, self._folder / name))
        return self.guest.spawn("dhclient", *flags, "-d", *words, "eth0")

    def forget(self):
        self._log.write_text("")

    def told(self, *events):
        """The script's variables at one of these events."""

        def found():
            *whole, _ = self._log.read_text().split("\n\n")
            calls = (dict(line.partition("=")[::2] for line in c.splitlines()) for c in whole)
            return next((call for call in calls if call.get("event") in events), None)

        return wait_until(found, f"the client's {events}")


def restart(agent, client):
    agent.kill()
    client.forget()
    agent.start()
    agent.wait()


@pytest.mark.parametrize("gateway", [R.ip, None])
def test_udhcpc_is_configured_and_renews_by_unicast(sandbox, agent, gateway):
    agent.apply(desired(V4 | {"gateway_ip": gateway}))
    if gateway:
        sandbox.add_guest("router", R.mac, [R.ip])
    client = Client(sandbox)
    process = client.udhcpc()
    told = client.told("bound")
    assert (told["ip"], told["mask"], told.get("router")) == (A.ip, "24", gateway)
    assert (told["dns"], told["mtu"], told["domain"]) == ("10.0.0.53", "1400", "example.org")
    default = f" 0.0.0.0/0 {gateway}" if gateway else ""
    assert told["staticroutes"] == f"10.9.0.0/16 10.0.0.9{default}"

    restart(agent, client)
    process.send_signal(signal.SIGUSR1)
    assert client.told("renew")["ip"] == A.ip
    # The client has asked for the server's MAC, so it did not fall back to a broadcast.
    assert "lladdr" in client.guest.run("ip", "neighbour", "show", told["serverid"]).stdout


@pytest.fixture
def hasty_agent(sandbox):
    return sandbox.start_agent(config="[extension.dhcp]\nrenewal_seconds = 3")


def test_dhclient_is_configured_and_renews(sandbox, hasty_agent):
    hasty_agent.apply(desired(V4))
    sandbox.add_guest("router", R.mac, [R.ip])
    client = Client(sandbox)
    client.dhclient("-4")
    told = client.told("BOUND")
    assert (told["new_ip_address"], told["new_subnet_mask"]) == (A.ip, "255.255.255.0")
    assert (told["new_routers"], told["new_domain_name_servers"]) == (R.ip, "10.0.0.53")
    assert told["new_routes"] == "16 10 9 10 0 0 9 0 10 0 0 254"
    assert told["new_interface_mtu"] == "1400"
    restart(hasty_agent, client)
    assert client.told("RENEW")["new_ip_address"] == A.ip


def test_dhclient_6_is_configured_and_renews_with_the_same_server(sandbox, hasty_agent):
    hasty_agent.apply(desired(V6))
    client = Client(sandbox)
    client.dhclient("-6")
    told = client.told("BOUND6")
    assert (told["new_ip6_address"], told["new_dhcp6_name_servers"]) == (A6.ip, "2001:db8::53")
    assert told["new_dhcp6_domain_search"] == "example.org."
    restart(hasty_agent, client)
    renewed = client.told("RENEW6")
    assert renewed["new_ip6_address"] == A6.ip
    assert renewed["new_dhcp6_server_id"] == told["new_dhcp6_server_id"]


def test_linux_takes_its_address_route_and_mtu_from_an_advertisement(sandbox, agent):
    stateless = V6 | {"ipv6_ra_mode": "dhcpv6-stateless", "gateway_ip": R6.ip}
    agent.apply(desired(stateless, fixed_ips=[{"ip_address": SLAAC}]))
    sandbox.add_guest("router", R.mac, [R6.ip])
    client = Client(sandbox)

    def route():
        return json.loads(client.guest.run("ip", "-j", "-6", "route", "show", "proto", "ra").stdout)

    (default,) = wait_until(route, "a route")
    assert (default["dst"], default["gateway"]) == ("default", R.link_local.ip)
    assert default["metrics"][0]["mtu"] == 1400
    assert client.guest.ping(R6.ip, 20, source=SLAAC)
    assert agent.port("a")["warnings"] == []
    client.dhclient("-6", "-S")
    assert client.told("RENEW6")["new_dhcp6_name_servers"] == "2001:db8::53"


GUEST = """\
cat >/told <<'END'
#!/bin/sh
[ $1 != bound ] || ip address add $ip/$mask dev eth0
echo "told $1 $ip/$mask $router $dns $mtu $staticroutes."
END
chmod +x /told
ip link set eth0 up
udhcpc -f -T 1 -A 1 -i eth0 -O mtu -O staticroutes -s /told &
while sleep 3; do kill -USR1 $!; done
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_qemu_guest_is_configured_and_renews(sandbox, agent):
    agent.apply(desired(V4))
    sandbox.add_guest("router", R.mac, [R.ip])
    kernel = Kernel(Path(__file__).parents[3] / ".cache/kernel")
    initramfs, console = sandbox.directory / "initramfs", sandbox.directory / "console"
    kernel.build_initramfs(initramfs, GUEST, ["virtio_pci", "virtio_net"])
    console.touch()
    nic = agent.cli("plug", "a", "--format", "qemu").stdout
    sandbox.spawn(
        *("qemu-system-x86_64", "-accel", "tcg", "-m", 192, "-nodefaults", "-display", "none"),
        *("-serial", f"file:{console}", "-kernel", kernel.image, "-initrd", initramfs),
        *("-append", "console=ttyS0 quiet ipv6.disable=1 no_timer_check", *shlex.split(nic)),
    )

    def times(event):
        told = f"{A.ip}/24 {R.ip} 10.0.0.53 1400 10.9.0.0/16 10.0.0.9 0.0.0.0/0 {R.ip}."
        return console.read_text(errors="replace").count(f"told {event} {told}")

    wait_until(lambda: times("bound"), "the guest's lease", 300)
    agent.kill()
    before = times("renew")
    agent.start()
    wait_until(lambda: times("renew") > before + 1, "two renewals", 200)
