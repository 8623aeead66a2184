"""The connection log, on real packets."""

import time

import pytest

from portwright.testing import frames
from tests.pipeline.lab import OPEN, REFUSED, A, B, C, config, lab, state


@pytest.fixture(scope="module")
def host():
    desired = state()
    desired["security_groups"][0]["security_group_rules"].append(
        {"id": "no-1666", "direction": "ingress", "action": "deny", "protocol": "udp"}
        | {"port_range_min": 1666, "port_range_max": 1666}
    )
    with lab(extensions=["log"], desired=desired) as running:
        yield running


def logged(host, source):
    """What both logs say of one source port, once they have caught up."""
    host.reached("tap", "far", source_port=source + 1000)
    host.wait_for_record("ingress-log", src_port=source + 1000)
    records = host.records("egress-log") + host.records("ingress-log")
    own = (r for r in records if source in (r["src_port"], r["dst_port"]))
    return [(r["event"], r["port"], r["group"], r["rule"]) for r in own]


def test_a_connection_is_logged_once_at_each_end_with_its_rule(host):
    for _ in range(3):
        assert host.reached("a", "b", source_port=5001) == {"b"}
        assert host.reached("b", "a", 5001, source_port=OPEN) == {"a"}
    assert logged(host, 5001) == [
        ("accept", "a", "udp", "egress"),
        ("accept", "b", "udp", "ingress"),
    ]


@pytest.mark.parametrize(
    ("number", "source", "decided"),
    [(1666, 5002, ("udp", "no-1666")), (REFUSED, 5003, (None, None))],
)
def test_a_drop_names_the_rule_that_denied_it_if_one_did(host, number, source, decided):
    assert host.reached("a", "b", number, source_port=source) == set()
    assert logged(host, source)[1:] == [("drop", "b", *decided)]


def test_a_forged_source_is_logged_as_such(host):
    assert host.exchange("a", frames.udp(A._replace(ip="192.0.2.99"), B, OPEN)) == {}
    assert "anti-spoofing" in host.wait_for_record("egress-log", local="192.0.2.99")["message"]


def test_a_truncated_packet_does_not_upset_the_log(host):
    host.exchange("a", [frames.udp(A, B, REFUSED, 5004)[:size] for size in (20, 34, 36)])
    assert logged(host, 5004) == []
    assert host.quarantined() == {}


def test_settings_choose_the_ports_and_events_and_a_scan_is_cut_to_the_rate():
    settings = '[extension.log]\nevents = ["drop"]\nports = ["b", "c"]\nrate = 1\nburst = 5'
    with lab(extensions=["log"], settings=settings) as host:
        start = time.monotonic()
        assert host.reached("a", "b") == {"b"}
        assert host.reached("b", "a", REFUSED) == set()
        host.exchange("a", [frames.udp(A, B, REFUSED + n) for n in range(200)])
        host.exchange("a", frames.udp(A, C, REFUSED))
        host.wait_for_record("ingress-log", port="c")
        *scan, _ = host.records("ingress-log")
        assert {(record["event"], record["port"]) for record in scan} == {("drop", "b")}
        assert 5 <= len(scan) <= 6 + time.monotonic() - start
        assert host.records("egress-log") == []

        host.restart(config(["log"], '[extension.log]\ngroups = ["udp"]'))
        assert host.reached("far", "tap") == {"tap"}
        host.wait_for_record("egress-log", port="far", event="accept")
