"""`portwright-libvirt-hook`, which libvirt runs for every event of every QEMU domain.

A hook that fails stops the domain. So this one fails only for a NIC that it knows to be a port's,
and until it knows, it imports next to nothing. It prints nothing on standard output, which libvirt
would take for the domain's new XML, and it never calls libvirt, which is waiting for it.
"""

import sys

from portwright.cli.client import Client
from portwright.cli.errors import CommandError
from portwright.cli.output import print_error

from .domain import Domain, read_domain

# libvirt calls `migrate` on the target, and `restore` for a saved guest, just before `prepare`.
_RESUMING = ("migrate", "restore")


def main() -> None:
    if len(sys.argv) < 3:
        print_error("libvirt runs this program: link it from /etc/libvirt/hooks/qemu.d/")
        sys.exit(2)
    operation = sys.argv[2]
    if operation not in ("prepare", "release", *_RESUMING):
        return
    try:
        domain = read_domain(sys.stdin.buffer.read())
        if domain.nics:
            _handle(operation, domain)
    except CommandError as error:
        print_error(f"portwright: {error}")
        sys.exit(1)
    except Exception as error:
        # If the domain is ours after all, libvirt will not find its device, and will not start it.
        print_error(f"portwright: the hook did nothing for this domain: {error!r}")


def _handle(operation: str, domain: Domain) -> None:
    if operation == "release":
        from .ports import unplug_domain

        unplug_domain(domain)
        return
    try:
        macs = ",".join(nic.mac for nic in domain.nics)
        candidates = Client().get("/v1/bindings", mac=macs)["bindings"]
    except CommandError as error:
        print_error(f"portwright: the hook did nothing for this domain: {error}")
        return
    if candidates:
        from .ports import expect_running_guest, plug_domain

        if operation in _RESUMING:
            expect_running_guest(domain)
        else:
            plug_domain(domain, candidates)
