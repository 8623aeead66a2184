"""Port mirroring, on real packets."""

import pytest

from portwright.testing import frames
from tests.pipeline.lab import EVERYONE, OPEN, REFUSED, UNSENDABLE, A, B, lab

SESSIONS = """
[extension.mirror]
sessions = [
    {port = "a", to = "tap", at = "before-filter", direction = "egress"},
    {port = "b", to = "tap", at = "before-filter", direction = "ingress"},
    {port = "c", to = "tap"},
    {port = "c", to = "absent"},
    {port = "tap", to = "far", at = "before-filter", direction = "egress"},
]
"""


@pytest.fixture(scope="module")
def host():
    with lab(extensions=["mirror"], settings=SESSIONS) as running:
        yield running


def test_before_the_filter_it_sees_all_that_a_port_sends(host):
    for frame in (frames.udp(A, B, UNSENDABLE), frames.udp(A._replace(ip="192.0.2.99"), B, OPEN)):
        assert host.exchange("a", frame) == {"tap": [frame]}
    assert host.reached("b", "a") == {"a"}


def test_before_the_filter_it_sees_what_a_port_refuses(host):
    frame = frames.udp(A, B, REFUSED)
    assert host.exchange("a", frame) == {"tap": [frame, frame]}  # One for each session.


def test_after_the_filter_it_sees_only_what_passes(host):
    assert host.reached("c", "a") == {"a", "tap"}
    assert host.reached("b", "c") == {"c", "tap"}
    assert host.reached("c", "a", UNSENDABLE) == set()
    assert host.reached("b", "c", REFUSED) == set()


def test_a_mirrored_flood_still_reaches_everyone_once(host):
    arrived = host.exchange("a", frames.udp(A, EVERYONE, OPEN))
    assert {name: len(arrived[name]) for name in arrived} == {"b": 1, "c": 1, "tap": 3}


def test_a_secured_collector_gets_nothing_and_the_status_says_why(host):
    assert len(host.exchange("tap", frames.udp(A, EVERYONE, OPEN))["far"]) == 1
    [(where, cause)] = host.quarantined().items()
    assert where == ("egress-premirror", "port far")
    assert "gets no copies with port security on" in cause
