"""A host on the kernel datapath. It lives in an emulated guest, which has a card on each cable.

`boot` runs beside the controller. The guest runs this module, which serves an ordinary `Host`.
"""

import json
import socket
import sys
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import cast

from portwright.testing import Sandbox
from portwright.testing.tools import execute, find

from .controller import CABLES, Controller
from .emulation import DATAPATH_MODULES, KERNEL_DATAPATH, qemu_arguments
from .host import Host, management_address
from .plugins import Plugin
from .processes import Sections, merged
from .remote import Client, Remote, serve

_PORT = 4000
# Nothing loads a module on demand there. These are what `iptables_hybrid` needs.
_HYBRID_MODULES = (
    *("br_netfilter", "nft_compat", "nft_chain_nat", "ip_tables", "ip6_tables", "ip_set_hash_net"),
    *("xt_physdev", "xt_conntrack", "xt_state", "xt_CT", "xt_comment", "xt_mac", "xt_set"),
    *("xt_tcpudp", "xt_multiport", "xt_mark", "xt_connmark"),
)


def boot(
    cleanup: ExitStack, controller: Controller, name: str, number: int, settings: Sections
) -> Host:
    """Returns a `Remote` that stands for the host. `settings` go on top of the usual ones."""
    outside, cards = controller.namespace, []
    for index, cable in enumerate(CABLES):
        tap = f"{cable}{number}"
        outside.ip([f"tuntap add {tap} mode tap", f"link set {tap} up master {cable}"])
        # Without offloads the guest fills in checksums, as a userspace host needs it to.
        cards += ["-netdev", f"tap,id={cable},ifname={tap},script=no,downscript=no,vnet_hdr=off"]
        mac = f"52:54:00:00:{number:02x}:{index:02x}"
        cards += ["-device", f"virtio-net-pci,netdev={cable},mac={mac},romfile="]
    shared = json.dumps(merged(controller.shared, settings))
    command = [sys.executable, "-c", f"from {__name__} import main; main()"]
    arguments = qemu_arguments(
        controller.directory / f"{name}.initramfs",
        [*command, name, str(number), shared],
        ("virtio_net", *DATAPATH_MODULES, *_HYBRID_MODULES),
        KERNEL_DATAPATH,
    )
    daemons = controller.daemons
    daemons.start(name, find("qemu-system-x86_64"), *arguments, *cards)
    cleanup.callback(daemons.stop, name, kill=True)
    address = management_address(number)
    daemons.wait(partial(controller.listens, address, _PORT), f"{name} to boot", pause=1)

    def connect() -> socket.socket:
        connection = outside.socket(socket.AF_INET, socket.SOCK_STREAM)
        connection.connect((address, _PORT))
        return connection

    client = Client(connect)
    cleanup.callback(client.close)
    return cast(Host, Remote(client))


@dataclass
class _Guest:
    """The host's `Site` as it is inside the guest, where the cables end in network cards."""

    shared: Sections
    plugins: Collection[Plugin] = ()

    def lay_cables(self, box: Sandbox, number: int) -> None:
        for index, cable in enumerate(CABLES):
            move = f"link set eth{index} name {cable} netns {box.switch_pid}"
            execute([find("ip"), *move.split()], {})


def main() -> None:
    name, number, shared = sys.argv[1:]
    with ExitStack() as cleanup:
        host = Host(cleanup, _Guest(json.loads(shared)), name, int(number))
        listener = host.box.socket(socket.AF_INET, socket.SOCK_STREAM)
        listener.bind((management_address(host.number), _PORT))
        listener.listen()
        serve(listener, host)
