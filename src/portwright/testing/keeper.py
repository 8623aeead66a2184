"""The process that holds a sandbox's namespaces, and clears up when its owner is gone.

It runs as a script on the standard library alone, so that it starts in milliseconds. It makes
network namespaces and sockets on request, which an unprivileged owner cannot do from outside.

Every process of a sandbox has the keeper's private mount namespace, or a copy of it such as
`ip netns exec` makes. So it has the keeper's own /run among its mounts, and no other process does.
That is how the keeper knows which processes to end, however the owner died.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import socket
import sys
from pathlib import Path

_NEW_MOUNT, _NEW_USER, _NEW_NET = 0x20000, 0x10000000, 0x40000000
_RECURSIVELY_PRIVATE = 0x4000 | 0x40000

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _become_root() -> None:
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEW_USER))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def _isolate(rootless: bool) -> None:
    if rootless:
        _become_root()
    _check(_libc.unshare(_NEW_MOUNT | _NEW_NET))
    _check(_libc.mount(None, b"/", None, ctypes.c_ulong(_RECURSIVELY_PRIVATE), None))
    # An empty /run hides the machine's own switch and daemons.
    _check(_libc.mount(b"tmpfs", b"/run", b"tmpfs", ctypes.c_ulong(0), None))
    # Shows the switch's devices in /sys/class/net. Containers may refuse it; we do not need it.
    _libc.mount(b"sysfs", b"/sys", b"sysfs", ctypes.c_ulong(0), None)


def _current_network() -> int:
    return os.open("/proc/self/ns/net", os.O_RDONLY)


def _new_network() -> int:
    _check(_libc.unshare(_NEW_NET))
    return _current_network()


def _answer(channel: socket.socket, home: int, request: list[object]) -> None:
    match request:
        case ["home"]:
            channel.send(json.dumps(home).encode())
        case ["network"]:
            channel.send(json.dumps(_new_network()).encode())
        case ["sysctl", int(network), dict(settings)]:
            _check(_libc.setns(network, _NEW_NET))
            for name, value in settings.items():
                Path("/proc/sys/net", name).write_text(str(value))
            channel.send(b"0")
        case ["socket", int(network), int(family), int(kind), int(protocol)]:
            _check(_libc.setns(network, _NEW_NET))
            with socket.socket(family, kind, protocol) as made:
                socket.send_fds(channel, [b"0"], [made.fileno()])
        case _:
            raise OSError(f"unknown request {request}")


def _serve(channel: socket.socket, owner: int) -> None:
    home = _current_network()
    # The channel alone would not show the owner's death: a forked child may hold it open.
    events = select.poll()
    events.register(channel, select.POLLIN)
    events.register(owner, select.POLLIN)
    while owner not in dict(events.poll()) and (request := channel.recv(4096)):
        try:
            _answer(channel, home, json.loads(request))
        except OSError as error:
            channel.send(json.dumps(str(error)).encode())
        _check(_libc.setns(home, _NEW_NET))


def _is_member(process: Path, run: int) -> bool:
    """Whether a process is in the sandbox whose /run is open as `run`."""
    # A process that has changed its root may see none of its namespace's mounts.
    with contextlib.suppress(PermissionError):
        if (process / "ns/mnt").readlink() == Path("/proc/self/ns/mnt").readlink():
            return True
    device = os.fstat(run).st_dev
    number = b"%d:%d" % (os.major(device), os.minor(device))
    mounts = (process / "mountinfo").read_bytes().split(b"\n")[:-1]
    return any(mount.split()[2] == number for mount in mounts)


def _kill_members(run: int) -> bool:
    """Kill the sandbox's other processes, and tell whether there were any."""
    found = False
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int(process.name) != os.getpid() and _is_member(process, run):
                os.kill(int(process.name), signal.SIGKILL)
                found = True
    return found


def _main(channel: socket.socket, directory: str, rootless: bool) -> None:
    owner = os.pidfd_open(os.getppid())
    try:
        _isolate(rootless)
    except OSError as error:
        channel.recv(4096)
        channel.send(json.dumps(str(error)).encode())
        return
    # While this is open, no other file system can be given its device number.
    run = os.open("/run", os.O_PATH)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with contextlib.suppress(ConnectionError):
            _serve(channel, owner)
    finally:
        while _kill_members(run):
            select.select([], [], [], 0.002)
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _main(socket.socket(fileno=0), sys.argv[1], rootless=sys.argv[2] == "rootless")
