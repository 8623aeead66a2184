"""What the tests of restarts, drift and the store share: one state, and checks on the switch."""

import os
import re
import signal
import time
from contextlib import contextmanager

from portwright.testing import AgentError, frames, wait_until
from tests.support.host import Host
from tests.support.states import A, B, C, allow, group, port

GOLD = [
    {"type": "dscp_marking", "dscp_mark": 26},
    {"type": "bandwidth_limit", "max_kbps": 1_000_000},
]


def serving(*more_rules):
    """`b` serves UDP 5000 to `a`, and not to `c`. Only conntrack lets its replies through."""
    served = allow("ingress", "udp", 5000, remote_group_id="clients")
    return [
        ("qos_policies", {"id": "gold", "rules": GOLD}),
        group("clients", allow("egress")),
        group("others", allow("egress")),
        group("servers", served, *more_rules),
        port("a", "clients", qos_policy_id="gold"),
        port("b", "servers"),
        port("c", "others"),
    ]


def serving_host(box, *flags, config=None):
    host = Host(box, *flags, config=config)
    host.load(*serving())
    return host


def request(payload=b""):
    return frames.udp(A, B, 5000, source_port=40_000, payload=payload)


def reply(payload=b""):
    return frames.udp(B, A, 40_000, source_port=5000, payload=payload)


def intrusion(payload=b""):
    return frames.udp(C, B, 5000, payload=payload)


def assert_serves(host):
    host.box.settle()
    probes = [("a", request()), ("b", reply()), ("c", intrusion())]
    assert host.send_each(probes) == [{"b"}, {"a"}, set()]


@contextmanager
def undisturbed(host):
    """Requests and replies lose nothing while the block runs, and no intrusion passes."""
    box, (a, b, c) = host.box, (host.wires[id_] for id_ in "abc")
    assert_serves(host)
    with (
        box.stream(a, b, request, rate=200) as requests,
        box.stream(b, a, reply, rate=200) as replies,
        box.stream(c, b, intrusion, rate=200) as intrusions,
    ):
        yield
        requests.wait()
    assert (requests.lost, replies.lost, intrusions.arrived) == ([], [], 0)


@contextmanager
def untouched(box):
    """No flow is added, replaced or deleted while the block runs."""
    before, since = contents(box), time.monotonic()
    yield
    passed = time.monotonic() - since
    ages = re.findall(r"duration=([\d.]+)s", box.ofctl("dump-flows", box.bridge))
    assert contents(box) == before
    assert min(map(float, ages)) >= passed


def contents(box):
    """Flows, groups and meters, without what is learned from traffic."""
    flows = [flow for flow in box.flows() if "hard_timeout" not in flow.partition("actions")[0]]
    groups = box.ofctl("dump-groups", box.bridge).splitlines()[1:]
    meters = box.ofctl("dump-meters", box.bridge).split("meter=")[1:]
    return flows, sorted(groups), sorted(meter.strip() for meter in meters)


def verdict(agent):
    return agent.request("POST", "/v1/verify")


def wait_until_equal(agent):
    """Until the switch equals a fresh compile."""
    reports = []

    def equal():
        try:
            reports[:] = [verdict(agent)]
        except AgentError as error:
            reports[:] = [error]
            return False
        return reports[0]["verdict"] == "equal"

    try:
        wait_until(equal, "the switch to equal the state")
    except Exception as error:
        error.add_note(f"{reports}\n{agent.log[-3000:]}")
        raise


def zone_limits(box):
    """The limit of each conntrack zone that has one."""
    listing = box.appctl("dpctl/ct-get-limits")
    return {int(zone): int(n) for zone, n in re.findall(r"zone=(\d+),limit=(\d+)", listing)}


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
