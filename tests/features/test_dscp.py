"""DSCP marking, on real packets."""

from portwright.pipeline import fields
from portwright.testing import frames
from tests.pipeline.lab import ENDS, OPEN, UNSENDABLE, A, B, header, lab, state, with_qos


def marking(mark):
    return {"type": "dscp_marking", "dscp_mark": mark}


def mark_of(host, sender, target):
    [frame] = host.exchange(sender, frames.udp(ENDS[sender], ENDS[target], OPEN))[target]
    return header(frame, fields.IP_DSCP)


def test_a_ports_packets_carry_its_policys_mark_for_as_long_as_it_has_one():
    with lab(desired=with_qos("a", marking(26))) as host:
        assert mark_of(host, "a", "b") == 26
        assert mark_of(host, "b", "a") == 0
        assert host.reached("a", "b", UNSENDABLE) == set()
        assert host.exchange("a", frames.arp(A, B))["b"] == [frames.arp(A, B)]

        host.apply(with_qos("tap", marking(46)))
        assert mark_of(host, "a", "b") == 0
        source, target = (ENDS[name]._replace(ip="fe80::1") for name in ("tap", "far"))
        [frame] = host.exchange("tap", frames.neighbour_solicitation(source, target.ip))["far"]
        assert int.from_bytes(frame[14:16]) >> 6 & 0x3F == 46


def test_a_ports_own_policy_outranks_its_networks():
    desired = state(a={"qos_policy_id": "own"}) | {
        "networks": [{"id": "net", "qos_policy_id": "shared"}, {"id": "other"}],
        "qos_policies": [
            {"id": "own", "rules": [marking(26)]},
            {"id": "shared", "rules": [marking(10)]},
        ],
    }
    with lab(desired=desired) as host:
        assert (mark_of(host, "a", "b"), mark_of(host, "b", "a")) == (26, 10)
