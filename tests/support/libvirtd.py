"""A system `libvirtd` in a sandbox, with the shipped hook, and a guest that stays up under it."""

import os
import socket
import sys
import uuid
from html import escape
from pathlib import Path

from portwright.testing import Kernel, wait_until
from portwright.testing.vm import LIBVIRT_ACCOUNT, LIBVIRT_SETTINGS

ROOT = Path(__file__).parents[2]
SHELL, ECHO = 23, 7
_GUEST = f"""\
cat >/lease <<'END'
#!/bin/sh
[ $1 = bound -o $1 = renew ] || exit 0
echo $1 >>/events
ip link set $interface mtu ${{mtu:-1500}}
ip address add $ip/$mask dev $interface
[ -n "$staticroutes" ] || staticroutes=${{router:+0.0.0.0/0 $router}}
set -- $staticroutes
while [ $# -gt 1 ]; do ip route replace $1 via $2 dev $interface; shift 2; done
echo $dns >/dns
END
chmod +x /lease
nc -ll -p {SHELL} -e sh &
nc -ll -p {ECHO} -e cat &
for nic in $(ls /sys/class/net | grep eth); do
    ip link set $nic up
    udhcpc -f -T 1 -t 200 -O mtu -O staticroutes -i $nic -s /lease -p /$nic.pid &
done
wait
"""
_DOMAIN = """\
<domain type="qemu">
  <name>{name}</name><memory unit="MiB">192</memory><vcpu>1</vcpu>{metadata}
  <os><type arch="x86_64">hvm</type>{boot}</os>
  <features><acpi/></features>
  <devices><controller type="usb" model="none"/><memballoon model="none"/>{nics}</devices>
</domain>
"""


class Libvirtd:
    """It has the sandbox's own layers over /etc and /var, so nothing reaches the machine's."""

    def __init__(self, box, name="host"):
        self.box, self.name = box, name
        self.sockets = box.directory / "libvirt"
        self.sockets.mkdir()
        self.uri = f"qemu+unix:///system?socket={self.sockets}/libvirt-sock"
        self.log = box.directory / "libvirtd.log"
        settings = {"socket": box.env["PORTWRIGHT_SOCKET"], "ovs_rundir": box.rundir}
        settings["state_dir"] = box.env["PORTWRIGHT_STATE_DIR"]
        files = {
            "portwright/portwright.toml": "".join(f'{k} = "{v}"\n' for k, v in settings.items()),
            "libvirt/qemu.conf": LIBVIRT_SETTINGS,
            "libvirt/libvirtd.conf": (
                f'host_uuid = "{uuid.uuid4()}"\nunix_sock_dir = "{self.sockets}"\n'
                'auth_unix_rw = "none"\nauth_unix_ro = "none"\n'
            ),
            **{n: Path("/etc", n).read_text() + line for n, line in LIBVIRT_ACCOUNT.items()},
        }
        etc = box.directory / "layers/etc"
        for path, text in files.items():
            (etc / path).parent.mkdir(parents=True, exist_ok=True)
            (etc / path).write_text(text)
        (hooks := etc / "libvirt/hooks/qemu.d").mkdir(parents=True)
        (hooks / "portwright").symlink_to(Path(sys.executable).with_name("portwright-libvirt-hook"))
        box.run("cp", "-a", etc.parent, "/run")
        for folder in ("etc", "var"):
            upper, work = f"/run/layers/{folder}", f"/run/layers/{folder}.work"
            box.run("mkdir", "-p", upper, work)
            options = f"lowerdir=/{folder},upperdir={upper},workdir={work}"
            box.run("mount", "-t", "overlay", "overlay", "-o", options, f"/{folder}")
        self.start()

    def start(self):
        # libvirt refuses to migrate between two hosts of one name.
        named = ("unshare", "--uts", "sh", "-c", 'hostname "$0" && exec libvirtd', self.name)
        path = {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
        self._process = self.box.spawn(*named, log=self.log, env=path)

        def answers():
            assert self._process.poll() is None, self.log.read_text()
            return self.virsh("list", check=False).returncode == 0

        wait_until(answers, "libvirtd", 180)

    def virsh(self, *arguments, check=True):
        return self.box.run("virsh", "--connect", self.uri, *arguments, check=check, timeout=240)

    def define(self, name, nics, boot="", metadata=""):
        """Without `boot`, the domain has nothing to run: start it with `--paused`."""
        path = self.box.directory / "domain.xml"
        path.write_text(_DOMAIN.format(name=escape(name), nics=nics, boot=boot, metadata=metadata))
        self.virsh("define", path)

    def lose_power(self):
        """Ends libvirtd and its guests so that no hook runs, and empties its run directory."""
        self._process.kill()
        self._process.wait()
        for pid in self.box.run("sh", "-c", "grep -h . /run/libvirt/qemu/*.pid").stdout.split():
            if int(pid) != self._process.pid:
                os.kill(int(pid), 9)
        self.box.run("rm", "-r", "/run/libvirt")


def boot_files(directory):
    """The `boot` of a guest that leases an address on each NIC, and serves a shell and an echo."""
    kernel, initramfs = Kernel(ROOT / ".cache/kernel"), directory / "initramfs"
    kernel.build_initramfs(initramfs, _GUEST, ("virtio_pci", "virtio_net", "e1000"))
    return (
        f"<kernel>{escape(str(kernel.image))}</kernel><initrd>{escape(str(initramfs))}</initrd>"
        "<cmdline>quiet ipv6.disable=1 no_timer_check</cmdline>"
    )


def connect(client, address, port):
    connection = client.socket(socket.AF_INET, socket.SOCK_STREAM)
    connection.settimeout(60)
    connection.connect((address, port))
    return connection


def shell(client, address, command):
    """What a command prints in the guest."""
    with connect(client, address, SHELL) as connection, connection.makefile() as output:
        connection.sendall(f"{command}\nexit\n".encode())
        return output.read()


def wait_for_boot(client, address):
    wait_until(lambda: client.connects(address, SHELL, 1), "the guest to boot", 240)
