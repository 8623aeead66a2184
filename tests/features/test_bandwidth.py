"""Bandwidth and packet rate limits, on real packets. The bounds hold however slow the machine."""

import time

import pytest

from portwright.testing import frames
from tests.pipeline.lab import (
    ENDS,
    EVERYONE,
    OPEN,
    REFUSED,
    UNSENDABLE,
    A,
    lab,
    port,
    state,
    with_qos,
)

# A frame is 8 kilobits: ten pass at once, and then one a second.
LIMIT = {"type": "bandwidth_limit", "max_kbps": 8, "max_burst_kbps": 80}


@pytest.fixture(scope="module")
def shared():
    with lab() as running:
        yield running


@pytest.fixture
def host(shared):
    yield shared
    shared.apply(state())
    assert shared.contents()[2] == []
    assert passed(shared, "a", "b") == passed(shared, "b", "a") == 100


def passed(host, sender, target, number=OPEN):
    frame = frames.udp(ENDS[sender], ENDS[target], number, payload=bytes(958))
    return len(host.exchange(sender, [frame] * 100).get(target, ()))


@pytest.mark.parametrize(
    ("direction", "ends", "denied"), [("egress", "ab", UNSENDABLE), ("ingress", "ba", REFUSED)]
)
def test_a_limit_holds_in_its_direction_and_denied_traffic_does_not_use_it_up(
    host, direction, ends, denied
):
    host.apply(with_qos("a", LIMIT | {"direction": direction}))
    assert passed(host, *ends, denied) == 0
    start = time.monotonic()
    assert 10 <= passed(host, *ends) <= 11 + time.monotonic() - start
    assert passed(host, *reversed(ends)) == 100


def test_a_high_rate_with_a_small_burst_goes_on_passing(host):
    host.apply(with_qos("a", LIMIT | {"max_kbps": 10_000_000}))
    assert [passed(host, "a", "b") for _ in range(2)] == [100, 100]


def test_ports_that_share_a_policy_do_not_share_its_allowance(host):
    desired = with_qos("a", LIMIT)
    desired["ports"][2]["qos_policy_id"] = "qos"
    host.apply(desired)
    assert all(10 <= passed(host, sender, "b") < 100 for sender in "ac")


def test_both_kinds_of_limit_apply_and_no_burst_means_four_fifths_of_the_rate(host):
    host.apply(with_qos("a", LIMIT, {"type": "packet_rate_limit", "max_kpps": 2}))
    meters = " ".join(host.contents()[2])
    assert "pktps" in meters and "rate=2000 burst_size=1600" in meters
    assert 10 <= passed(host, "a", "b") < 100


def test_a_limited_receiver_costs_a_large_networks_flood_nothing():
    """A flood to this many ports goes in chunks, by way of groups."""
    desired = with_qos("b", LIMIT | {"direction": "ingress"})
    names = [f"more-{number}" for number in range(16)]
    desired["ports"] += (
        port("c", id=name, mac_address=f"fa:16:3e:00:01:{number:02x}", fixed_ips=[])
        for number, name in enumerate(names)
    )
    with lab(desired=with_qos("b", LIMIT)) as host:
        host.wires |= zip(names, host.box.add_wires(names), strict=True)
        host.apply(desired)
        arrived = host.exchange("a", [frames.udp(A, EVERYONE, OPEN, payload=bytes(958))] * 48)
    assert 10 <= len(arrived.pop("b")) < 48
    assert {name: len(arrived[name]) for name in arrived} == dict.fromkeys(["c", *names], 48)


def test_a_rate_of_zero_is_no_limit(host):
    host.apply(with_qos("a", LIMIT | {"max_kbps": 0}))
    assert passed(host, "a", "b") == 100
