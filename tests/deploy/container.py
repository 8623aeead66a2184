"""A fresh Debian that boots under its own systemd, in namespaces of its own.

All that it writes goes to an overlay in memory. It has no network but for the cables that a test
lays, cannot load a module, and sees only a control group that is made for it.
"""

import json
import shlex
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from portwright.testing import wait_until
from portwright.testing.tools import find

ROOT = Path(__file__).parents[2].resolve()
PATIENCE = 600
PATH = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"
# The container's switch has only the userspace datapath, so its scripts must not ask for a module.
BOOT = """
mount -t tmpfs tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir /run/upper /run/work /run/root
mount -t overlay -o "lowerdir=$1,upperdir=/run/upper,workdir=/run/work" overlay /run/root
shift
ln -sf /bin/true /run/root/usr/share/openvswitch/scripts/ovs-kmod-ctl
echo 'OVS_CTL_OPTS="--no-mlockall --ovs-vswitchd-options=--disable-system"' \
    >/run/root/etc/default/openvswitch-switch
systemd-nspawn --directory=/run/root --boot --private-network --register=no --keep-unit \
    --link-journal=no --resolv-conf=off --timezone=off --machine=portwright "$@"
"""


class Container:
    """A running container, known by the process id of its systemd."""

    def __init__(self, pid, directory):
        self.pid = pid
        self.directory = directory
        self._enter = [find("nsenter"), f"--target={pid}", "--all", "env", "-i", PATH, "HOME=/root"]

    def run(self, script, *, input=None, check=True):
        command = [*self._enter, "LANG=C.UTF-8", "sh", "-ec", script]
        options = {"input": input or "", "capture_output": True, "text": True, "timeout": PATIENCE}
        result = subprocess.run(command, **options)
        assert not (check and result.returncode), f"{script}\n{result.stdout}{result.stderr}"
        return result

    def out(self, script):
        return self.run(script, check=False).stdout.strip()

    def write(self, path, text):
        self.run(f"mkdir -p {Path(path).parent}; cat >{path}", input=text)

    def wait(self, script):
        return wait_until(lambda: not self.run(script, check=False).returncode, script, PATIENCE)

    def property(self, unit, name):
        return self.out(f"systemctl show --value --property={name} {unit}")

    def ansible(self, step, **variables):
        """Runs the shipped playbook. In the place of ssh, its commands enter the namespaces."""
        ssh = self.directory / "ssh"
        ssh.write_text(f'#!/bin/bash\nexec {shlex.join(self._enter)} sh -c "${{@: -1}}"\n')
        ssh.chmod(0o755)
        inventory = self.directory / "inventory"
        inventory.write_text("[compute]\ncontainer ansible_python_interpreter=/usr/bin/python3\n")
        env = {
            "PATH": "/usr/bin:/bin",
            "HOME": self.directory,
            "LANG": "C.UTF-8",
            "ANSIBLE_SSH_EXECUTABLE": ssh,
            "ANSIBLE_SSH_TRANSFER_METHOD": "piped",
            "ANSIBLE_SSH_USETTY": "false",
            "ANSIBLE_PIPELINING": "true",
        }
        extra = json.dumps({"portwright_step": step, **variables})
        playbook = [find("ansible-playbook"), ROOT / "deploy/ansible/site.yml"]
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        result = subprocess.run(
            [*playbook, "-i", inventory, "-e", extra], env=env, text=True, timeout=1800, **pipes
        )
        print(result.stdout)
        return result


@contextmanager
def booted(*shared):
    """`shared` are folders of this machine that the container may read, at the same paths."""
    binds = [f"--bind-ro={path.resolve()}:{path}" for path in shared]
    with tempfile.TemporaryDirectory() as directory, _control_group() as group:
        log = Path(directory, "console")
        unshare = "unshare --mount --cgroup --net --pid --mount-proc --kill-child"
        enter = f'echo $$ >{group}/cgroup.procs; exec {unshare} sh -ec "$@"'
        root = (ROOT / ".cache/debian-root").resolve()
        with log.open("w") as console:
            command = ["sh", "-ec", enter, "-", BOOT, "-", root, *binds]
            nspawn = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=console, stderr=console
            )

        def systemd():
            assert nspawn.poll() is None, log.read_text()
            members = group / "payload/init.scope/cgroup.procs"
            return members.exists() and min(map(int, members.read_text().split()), default=0)

        container = None
        try:
            container = Container(wait_until(systemd, "the container", PATIENCE), Path(directory))
            container.wait("systemctl is-active multi-user.target openvswitch-switch >/dev/null")
            container.run("systemctl is-system-running --wait", check=False)
            yield container
        finally:
            if container:
                print(container.out("journalctl --no-pager -n 150 -u 'portwright*'"))
            nspawn.send_signal(signal.SIGKILL)
            nspawn.wait()


@contextmanager
def _control_group():
    """A new control group. Whatever is still in it afterwards is killed."""
    mounts = subprocess.check_output(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], text=True)
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    group = Path(tempfile.mkdtemp(prefix="portwright-", dir=Path(mounts.split()[0], own)))
    group.chmod(0o755)
    try:
        yield group
    finally:
        (group / "cgroup.kill").write_text("1")
        wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text(), "its end")
        for folder in sorted(group.glob("**/"), reverse=True):
            folder.rmdir()
