"""Makes a lab host a compute host, with libvirt and Nova, and changes its layer 2 agent."""

import uuid
from pathlib import Path

from portwright.testing import SandboxError
from portwright.testing.vm import LIBVIRT_ACCOUNT, LIBVIRT_SETTINGS

from ..host import PORTWRIGHT, STOCK, Host, management_address
from ..processes import environment, program, write_ini
from . import settings
from .controller import SITE
from .settings import SCRIPTS, VENV

AGENTS = {"portwright": PORTWRIGHT, "stock": STOCK}
# The router agent forwards IPv6 only on a host that has it on. With the userspace datapath the
# host also hears every guest's tap, so it must take no address there.
_SYSCTLS = {
    "ipv6/conf/default/accept_ra": 0,
    "ipv6/conf/default/addr_gen_mode": 1,
    "ipv6/conf/default/disable_ipv6": 0,
    "ipv4/ip_forward": 0,
}


class ComputeHost:
    """A host that runs guests on emulated CPUs. It has an /etc and a /var of its own.

    `peers` is the folder in which the stand-ins for `ssh` and `scp` find each host.
    """

    def __init__(self, host: Host, peers: Path) -> None:
        self.host = host
        self._peers = peers
        self._address = management_address(host.number)
        for name in (host.name, self._address):
            (peers / name).symlink_to(f"/proc/{host.box.switch_pid}")
        # Only Nova and libvirt see the host under its own name.
        host.settings["ovs"] |= {"resource_provider_default_hypervisor": host.name}
        host.box.namespace.sysctl(_SYSCTLS)
        self._make_private_folders()

    def start_nova(self) -> None:
        host = self.host
        self._start("libvirtd", "libvirtd", "--listen")
        ovsdb = host.settings["ovs"]["ovsdb_connection"]
        sections = settings.nova_compute(host.name, self._address, ovsdb)
        file = write_ini(host.box.directory / "nova.conf", sections)
        self._start("nova-compute", program("nova-compute", VENV), "--config-file", file)

    def use_agent(self, name: str) -> None:
        """Starts one of `AGENTS`, in place of the other, by the steps of docs/openstack.md."""
        host = self.host
        if AGENTS[name] in host.daemons:
            return
        if AGENTS[name] == PORTWRIGHT:
            if STOCK in host.daemons:
                host.daemons.stop(STOCK)
            host.start_portwright()
        elif PORTWRIGHT in host.daemons:
            host.daemons.stop(PORTWRIGHT)
            self._release()
            host.start(STOCK)
            self._release("--finish")
        else:
            host.start(STOCK)

    def _release(self, *flags: str) -> None:
        if (result := self.host.portwright("release", *flags)).returncode:
            raise SandboxError(f"`portwright release` failed on {self.host.name}: {result.stderr}")

    def _start(self, name: str, *command: object) -> None:
        # libvirt and Nova tell hypervisors apart by their host names.
        named = ("unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', self.host.name)
        path = f"{SCRIPTS}:{VENV}/bin:{environment()['PATH']}"
        env = SITE | {"PATH": path, "LAB_HOSTS": str(self._peers)}
        self.host.daemons.start(name, *named, *command, env=env)

    def _make_private_folders(self) -> None:
        box = self.host.box
        files = {
            "etc/hosts": f"127.0.0.1 localhost\n{self._address} {self.host.name}\n",
            "etc/machine-id": f"{uuid.uuid4().hex}\n",
            "etc/resolv.conf": "",
            "etc/libvirt/qemu.conf": LIBVIRT_SETTINGS,
            "etc/libvirt/libvirtd.conf": (
                f'host_uuid = "{uuid.uuid4()}"\nlisten_addr = "{self._address}"\n'
                'listen_tcp = 1\nlisten_tls = 0\nauth_tcp = "none"\n'
                'auth_unix_rw = "none"\nauth_unix_ro = "none"\n'
                # At its limit of requests, libvirt reads no keepalive and hangs up on Nova.
                "max_client_requests = 100\n"
            ),
            "var/lib/nova/instances/.keep": "",
        }
        for name, line in LIBVIRT_ACCOUNT.items():
            files[f"etc/{name}"] = Path("/etc", name).read_text() + line
        for name, text in files.items():
            (path := box.directory / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        (hooks := box.directory / "etc/libvirt/hooks").mkdir()
        (hooks / "qemu").symlink_to(SCRIPTS / "qemu-hook")
        for top in ("etc", "var"):
            (work := box.directory / f"{top}.work").mkdir()
            layers = f"lowerdir=/{top},upperdir={box.directory / top},workdir={work}"
            box.run("mount", "-t", "overlay", "-o", layers, "overlay", f"/{top}")
        # No guest uses the machine's KVM. While libvirt can write to that path and QEMU has no KVM,
        # libvirt probes QEMU again for each request, so what hides the device must be read-only.
        if Path("/dev/kvm").exists():
            box.run("mount", "--bind", "-o", "ro", "/etc/resolv.conf", "/dev/kvm")
