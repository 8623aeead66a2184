"""What a connection limit costs on the kernel datapath. It prints a table, and judges nothing.

make test-kernel ARGS="-s tests/kernel/connection_limit.py"

Two equal ports take turns to open connections, and only one has a limit. The kernel does a
packet's work within the call that sends it, so the sender's time is the cost.
"""

import socket
import time

from portwright.testing import wait_until
from tests.support.faults import zone_limits
from tests.support.states import A, B, C, allow, group, port, state

LIMIT, BATCH, BATCHES = 131_072, 4000, 8


def test_the_cost_of_a_new_connection(sandbox):
    agent = sandbox.start_agent(config=f"max_connections_per_port = {LIMIT}")
    sandbox.run("tee", "/proc/sys/net/netfilter/nf_conntrack_udp_timeout", input="3600")
    agent.apply(state(group("out", allow("egress")), *(port(id_, "out") for id_ in "abc")))
    senders = []
    for id_, end in (("a", A), ("b", B)):
        guest = sandbox.add_guest(id_, end.mac, [f"{end.ip}/16"])
        guest.run("ip", "neighbour", "replace", C.ip, "lladdr", C.mac, "dev", "eth0")
        senders.append(guest.socket(socket.AF_INET, socket.SOCK_DGRAM))
        wait_until(lambda: len(zone_limits(sandbox)) == len(senders), "its limit")
    limited, free = sorted(zone_limits(sandbox))
    sandbox.appctl("dpctl/ct-del-limits", f"zone={free}")

    print("\nconnections before, microseconds for one more: with a limit, without, ratio")
    for first in range(0, BATCHES * BATCH, BATCH):
        costs = []
        for sender in senders:
            started = time.thread_time()
            for number in range(first, first + BATCH):
                sender.sendto(b"", (C.ip, 10_000 + number))
            costs.append((time.thread_time() - started) / BATCH * 1e6)
        print(f"{first:6} {costs[0]:9.0f} {costs[1]:9.0f} {costs[0] / costs[1]:6.1f}", flush=True)
    for zone in (limited, free):
        tracked = sandbox.appctl("dpctl/dump-conntrack", f"zone={zone}").count("udp,")
        print(f"zone {zone} tracks {tracked}")
        assert tracked > 0.9 * BATCHES * BATCH
