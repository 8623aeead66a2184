"""A hypervisor: a sandbox with its cables, and either layer 2 agent on the same files."""

import subprocess
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from portwright.testing import Agent, Sandbox, SandboxError

from .api import Resource
from .controller import CABLES, TRANSPORT_URL
from .plugins import Plugin, plugin_environment
from .processes import PATIENCE, Daemons, Sections, environment, merged, program, write_ini

STOCK = "neutron-openvswitch-agent"
PORTWRIGHT = "portwright-neutron-agent"
_DEAD_VLAN = 4095


def management_address(number: int) -> str:
    return f"198.18.0.{number}"


class Site(Protocol):
    """What a host needs of the cloud around it. The controller is one."""

    shared: Sections
    plugins: Collection[Plugin]

    def lay_cables(self, box: Sandbox, number: int) -> None:
        """Gives the sandbox a device for each of `CABLES`, under that name."""


class Host:
    """`settings` are the sections of its agents' file, which each start of an agent writes anew."""

    def __init__(self, cleanup: ExitStack, site: Site, name: str, number: int) -> None:
        self.name = name
        self.number = number
        self.tunnel_ip = f"198.19.0.{number}"
        self.box = box = cleanup.enter_context(Sandbox())
        if box.datapath == "dummy":
            raise SandboxError("the OpenStack lab needs root and /dev/net/tun")
        box.directory.chmod(0o755)  # dnsmasq reads its files as nobody
        # oslo.messaging's queue manager keeps files there, which must go with the host.
        box.run("mount", "-t", "tmpfs", "tmpfs", "/dev/shm")
        self.daemons = Daemons(box.spawn, box.directory)
        self.settings = merged(self._stock_settings(), site.shared)
        self.env: dict[str, str] = {}
        self.prefix: tuple[str, ...] = ()
        """A command that Portwright's programs are run through, as to change their user."""
        self.router_extensions = ""
        """The router agent's own value of `[agent] extensions`."""
        self._plugins = site.plugins
        site.lay_cables(box, number)
        self._connect_cables()
        # Only its calls to the control socket are used.
        self.agent = Agent(box.namespace, (), box.env["PORTWRIGHT_SOCKET"], self._log_path)

    @property
    def _log_path(self) -> Path:
        return self.box.directory / f"{PORTWRIGHT}.log"

    def files(self) -> tuple[str, Path]:
        return "--config-file", write_ini(self.box.directory / "agent.ini", self.settings)

    def start(self, name: str) -> None:
        """Starts an agent by its program's name, without waiting for it."""
        files = self.files()
        if name in (STOCK, PORTWRIGHT):
            prefix = self.prefix if name == PORTWRIGHT else ()
            plugins = plugin_environment(self._plugins) if name == STOCK else {}
            self.daemons.start(name, *prefix, program(name), *files, env=plugins | self.env)
            return
        sections: Sections = {"agent": {"extensions": self.router_extensions}}
        own = write_ini(self.box.directory / f"{name}.ini", sections)
        self.daemons.start(name, program(name), *files, "--config-file", own)

    def start_portwright(self) -> None:
        """Returns once the agent is in control of the switch, and level with the server."""
        before = len(self.agent.log) if self._log_path.exists() else 0
        self.start(PORTWRIGHT)
        self.wait_for_log("in step with Neutron", before)
        self.wait_until_serving()

    def restart_portwright(self) -> None:
        self.daemons.stop(PORTWRIGHT)
        self.start_portwright()

    def wait_until_serving(self) -> None:
        def answers() -> dict[str, Any] | None:
            try:
                return self.agent.status()
            except (FileNotFoundError, ConnectionError):
                return None

        self.daemons.wait(answers, f"the agent on {self.name}")

    def wait_for_log(self, text: str, since: int = 0) -> None:
        self.daemons.wait(lambda: text in self.agent.log[since:], f"'{text}' on {self.name}")

    def portwright(self, command: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs `preflight` or `release` on this host's files, whatever its exit status."""
        path = f"PATH={environment()['PATH']}"
        words = (
            *self.prefix,
            "env",
            path,
            program("portwright"),
            command,
            *self.files(),
            *arguments,
        )
        return self.box.run(*map(str, words), check=False, timeout=PATIENCE)

    def has_hybrid_rules(self) -> bool:
        """Whether iptables has the chains of the stock agent's `iptables_hybrid` firewall."""
        return "neutron-openvswi" in self.box.run("iptables-save").stdout

    def has_portwright_flows(self) -> bool:
        """Whether the integration bridge or the VLANs' bridge has a flow with our cookie."""
        return any("cookie=0x5057" in "".join(self.box.flows(b)) for b in ("br-int", "br-vlans"))

    def plug_hybrid(self, device: str, port: Resource) -> None:
        """Puts a Linux bridge between a device and the switch, under the names that Nova gives."""
        tap, bridge, inner, outer = (f"{p}{port['id'][:11]}" for p in ("tap", "qbr", "qvb", "qvo"))
        commands = (
            f"link set {device} down",
            f"link set {device} name {tap}",
            f"link add {bridge} up type bridge ageing_time 0",
            f"link add {inner} up master {bridge} type veth peer name {outer}",
            f"link set {tap} up master {bridge}",
            f"link set {outer} up",
        )
        self.box.run("ip", "-batch", "-", input="\n".join([*commands, ""]))
        self.plug([(outer, port)])

    def plug(self, devices: Iterable[tuple[str, Resource]]) -> None:
        """Adds devices for their ports in one transaction, with what os-vif would write."""
        words: list[str] = []
        for name, port in devices:
            words += ["--", "add-port", self.box.bridge, name, f"tag={_DEAD_VLAN}"]
            words += ["vlan_mode=trunk", f"trunks={_DEAD_VLAN}", "--", "set", "Interface", name]
            words.append(f"external_ids:iface-id={port['id']}")
            words.append(f'external_ids:attached-mac="{port["mac_address"]}"')
        self.box.vsctl(*words)

    def use_ipv6_underlay(self) -> None:
        """Call it before an agent starts. The server needs `overlay_ip_version = 6`."""
        self.tunnel_ip = f"2001:db8:ffff::{self.tunnel_ip.rpartition('.')[2]}"
        self.settings["ovs"]["local_ip"] = self.tunnel_ip
        self.box.namespace.sysctl({"ipv6/conf/br-underlay/disable_ipv6": 0})
        self.box.namespace.ip([f"address add {self.tunnel_ip}/64 dev br-underlay nodad"])

    def _connect_cables(self) -> None:
        box = self.box
        datapath = f"datapath_type={box.datapath}"
        for cable in CABLES[1:]:
            bridge = f"br-{cable}"
            box.vsctl(
                *("add-br", bridge, "--", "set", "Bridge", bridge, datapath),
                *("--", "add-port", bridge, cable),
            )
        commands = [f"link set {name} up" for name in (*CABLES, "br-underlay")]
        commands.append(f"address add {management_address(self.number)}/24 dev management")
        commands.append(f"address add {self.tunnel_ip}/24 dev br-underlay")
        box.run("ip", "-batch", "-", input="\n".join([*commands, ""]))

    def _stock_settings(self) -> dict[str, dict[str, object]]:
        directory = self.box.directory
        return {
            "DEFAULT": {
                "host": self.name,
                "transport_url": TRANSPORT_URL,
                "state_path": directory,
                "interface_driver": "openvswitch",
                "enable_metadata_proxy": False,
                "enable_isolated_metadata": False,
                "force_metadata": False,
            },
            "oslo_concurrency": {"lock_path": directory},
            "ovs": {
                "datapath_type": self.box.datapath,
                "ovsdb_connection": f"unix:{self.box.rundir}/db.sock",
                "local_ip": self.tunnel_ip,
                "bridge_mappings": "vlans:br-vlans,flat:br-flat",
                "openflow_processed_per_port": True,
            },
            "agent": {
                "root_helper": "env",
                "tunnel_types": "vxlan",
                "l2_population": True,
                "arp_responder": True,
                "polling_interval": 1,
                "extensions": "qos",
            },
            "securitygroup": {"firewall_driver": "openvswitch"},
            "portwright": {},
        }
