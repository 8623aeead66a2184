"""Real virtual machines in a sandbox, started by QEMU itself or by libvirt, without a daemon.

A guest boots, takes a lease, tries some TCP connections, reports on its console and powers off.
The CPU is emulated, so nothing here needs /dev/kvm.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html import escape
from ipaddress import IPv4Address
from pathlib import Path

from portwright.testing.initramfs import Kernel
from portwright.testing.metadata import refuse_metadata
from portwright.testing.tools import SandboxError, find

Target = tuple[str, int]

_QEMU = "qemu-system-x86_64"
_COMMAND_LINE = "console=ttyS0 quiet panic=-1 ipv6.disable=1 no_timer_check"
_MODULES = ("virtio_pci", "virtio_net", "e1000", "igbvf")
_SCRIPT = """\
printf '#!/bin/sh\\n[ $1 != bound ] || ip address add $ip/$mask dev eth0\\n' >/bound
chmod +x /bound
ip link set eth0 up
echo "report driver $(basename "$(readlink /sys/class/net/eth0/device/driver)")"
echo "report queues $(ls -d /sys/class/net/eth0/queues/rx-* | wc -l)"
echo "report mtu $(cat /sys/class/net/eth0/mtu)"
udhcpc -f -q -n -T 1 -t 60 -i eth0 -s /bound || poweroff -f
echo "report lease $(ip -4 -o address show eth0 | awk '{sub("/.*", "", $4); print $4}')"
"""
_DOMAIN = """\
<domain type="qemu">
  <name>guest</name><memory unit="MiB">192</memory><vcpu>1</vcpu>
  <os>
    <type arch="x86_64">hvm</type>
    <kernel>{kernel}</kernel><initrd>{initramfs}</initrd><cmdline>{command_line}</cmdline>
  </os>
  <features><acpi/></features><on_reboot>destroy</on_reboot>
  <devices>
    <serial type="file"><source path="{console}"/></serial>
    <controller type="usb" model="none"/><memballoon model="none"/>
    {interface}
  </devices>
</domain>
"""
LIBVIRT_ACCOUNT = {"passwd": "libvirt-qemu:x:0:0::/:/bin/false\n", "group": "libvirt-qemu:x:0:\n"}
LIBVIRT_SETTINGS = """\
user = "root"
group = "root"
security_driver = "none"
dynamic_ownership = 0
remember_owner = 0
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
"""


@dataclass(frozen=True)
class Report:
    """What a guest saw of its NIC, the address that it leased, and what it could connect to."""

    driver: str
    queues: int
    mtu: int
    lease: str | None
    reached: frozenset[Target]


class VirtualMachine:
    """A QEMU guest that boots once and reports what it could reach.

    `run` is a sandbox's. `targets` gives each address and port the seconds to wait for it.
    """

    def __init__(
        self,
        run: Callable[..., subprocess.CompletedProcess[str]],
        directory: Path,
        kernel: Kernel,
        targets: Mapping[Target, int] | None = None,
        timeout: float = 240,
    ) -> None:
        self._run = run
        self._kernel = kernel
        self._timeout = timeout
        self._directory = Path(tempfile.mkdtemp(prefix="vm", dir=directory))
        self._initramfs = self._directory / "initramfs"
        self._console = self._directory / "console"
        script = _SCRIPT
        for (address, port), seconds in (targets or {}).items():
            refuse_metadata(IPv4Address(address).packed)
            target = f"{address} {port:d}"
            script += f"nc -w {seconds:d} {target} -e true && echo report reached {target}\n"
        kernel.build_initramfs(self._initramfs, script, _MODULES)

    def boot_with_qemu(self, nic: str) -> Report:
        """`nic` is shell text, as `portwright plug --format qemu` prints it."""
        machine = (
            *("-accel", "tcg", "-m", "192", "-nodefaults", "-display", "none", "-no-reboot"),
            # vhost-user needs memory that the switch can map.
            *("-object", "memory-backend-memfd,id=ram,size=192M,share=on"),
            *("-machine", "memory-backend=ram", "-serial", f"file:{self._console}"),
            *("-kernel", self._kernel.image, "-initrd", self._initramfs, "-append", _COMMAND_LINE),
        )
        shell = ("bash", "-c", f'exec "$@" {nic}', "bash")
        self._run(*shell, find(_QEMU), *machine, timeout=self._timeout)
        return self._report()

    def boot_with_libvirt(self, interface: str) -> Report:
        """`interface` is XML, as `portwright plug --format libvirt` prints it."""
        root, domain = self._directory / "lv", self._directory / "domain.xml"
        (root / "etc").mkdir(parents=True)
        (root / "etc/qemu.conf").write_text(LIBVIRT_SETTINGS)
        self._invent_libvirt_account()
        paths = {"kernel": self._kernel.image, "initramfs": self._initramfs}
        domain.write_text(
            _DOMAIN.format(
                **{name: escape(str(path.absolute())) for name, path in paths.items()},
                command_line=_COMMAND_LINE,
                console=escape(str(self._console)),
                interface=interface,
            )
        )
        # The embedded driver lives only as long as virsh, so virsh waits for the guest's end.
        commands = f"create {domain}; event --domain guest --event lifecycle"
        self._run(
            "virsh", "--connect", f"qemu:///embed?root={root}", commands, timeout=self._timeout
        )
        return self._report()

    def _invent_libvirt_account(self) -> None:
        """Debian's libvirt insists on it. Only the sandbox sees these mounts."""
        for name, line in LIBVIRT_ACCOUNT.items():
            copy = self._directory / name
            copy.write_text(Path("/etc", name).read_text() + line)
            self._run("mount", "--bind", copy, f"/etc/{name}")

    def _report(self) -> Report:
        console = self._console.read_text(errors="replace")
        lines = re.findall(r"report (\w+) (.*)", console)
        facts = {name: value.strip() for name, value in lines}
        if not facts.get("mtu"):
            raise SandboxError(f"the guest found no NIC:\n{console}")
        reached = (value.split() for name, value in lines if name == "reached")
        return Report(
            facts["driver"],
            int(facts["queues"]),
            int(facts["mtu"]),
            facts.get("lease"),
            frozenset((address, int(port)) for address, port in reached),
        )
