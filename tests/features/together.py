"""Seven capabilities on one port, and what a few datagrams must meet with any set of them.

`a` has them and sends to `b`. `c` is the chain's appliance, and `tap` the collector.
"""

from collections import defaultdict
from typing import NamedTuple

from portwright.pipeline import fields
from portwright.testing import frames
from tests.pipeline.lab import A, B, header, state

# Each capability, with the functions whose flows it may change.
FUNCTIONS = {
    "security group": {"egress-firewall", "egress-rules", "ingress-firewall", "ingress-rules"},
    "firewall group": {
        "fwaas-rules",
        "egress-fwaas",
        "ingress-fwaas",
        "egress-fwaas-commit",
        "ingress-fwaas-commit",
    },
    "tap flow": {"egress-tap", "ingress-tap"},
    "chain": {"sfc", "sfc-forwarding", "sfc-labels"},
    "mark": {"dscp"},
    "limit": {"egress-bandwidth"},
    "log": {"egress-group-log", "ingress-group-log"},
}
ALL = frozenset(FUNCTIONS)
ALLOWED, FIREWALLED, UNSENDABLE = 1000, 1500, 9000
MARK = 26
_PLAIN, CHAINED = 10_000, 40_000
# The limit's burst holds all the small datagrams of a round, but not one large one.
KBPS, BURST_KILOBITS, _LARGE = 9000, 9, 1200


def desired(on):
    """The whole state, with these capabilities on `a`."""
    unsecured = {"port_security_enabled": False, "security_groups": []}
    group = "udp" if "security group" in on else "open"
    subject = {"security_groups": [group], "qos_policy_id": "gold"}
    whole = state(a=subject, b={"security_groups": ["open"]}, c=unsecured)
    anything = [{"id": f"any-{way}", "direction": way} for way in ("egress", "ingress")]
    whole["security_groups"].append({"id": "open", "security_group_rules": anything})
    qos = {
        "mark": {"type": "dscp_marking", "dscp_mark": MARK},
        "limit": {"type": "bandwidth_limit", "max_kbps": KBPS, "max_burst_kbps": BURST_KILOBITS},
    }
    whole["qos_policies"] = [{"id": "gold", "rules": [qos[name] for name in qos if name in on]}]
    for name in on & _OBJECTS.keys():
        whole |= _OBJECTS[name]
    return whole


_OBJECTS = {
    "firewall group": {
        "firewall_rules": [
            {"id": "not-1500", "action": "deny", "protocol": "udp", "destination_port": FIREWALLED},
            {"id": "the-rest", "action": "allow"},
        ],
        "firewall_policies": [{"id": "edge", "firewall_rules": ["not-1500", "the-rest"]}],
        "firewall_groups": [
            {"id": "edge", "ports": ["a"]}
            | {"ingress_firewall_policy_id": "edge", "egress_firewall_policy_id": "edge"}
        ],
    },
    "tap flow": {
        "tap_services": [{"id": "ids", "port_id": "tap"}],
        "tap_flows": [{"id": "watch", "tap_service_id": "ids", "source_port": "a"}],
    },
    "chain": {
        "port_pairs": [{"id": "box", "ingress": "c", "egress": "c"}],
        "port_pair_groups": [{"id": "boxes", "port_pairs": ["box"]}],
        "flow_classifiers": [
            {"id": "high", "logical_source_port": "a", "logical_destination_port": "b"}
            | {"protocol": "udp", "source_port_range_min": CHAINED, "source_port_range_max": 65535}
        ],
        "port_chains": [
            {"id": "inspect", "port_pair_groups": ["boxes"], "flow_classifiers": ["high"]}
        ],
    },
    "log": {"logs": [{"id": "audit", "target_id": "a"}]},
}


class Probe(NamedTuple):
    """A datagram from `a` to `b`. The chain's classifier goes by its source port."""

    source_port: int
    port: int
    size: int = 0

    def frame(self, source=A, target=B):
        return frames.udp(source, target, self.port, self.source_port, payload=bytes(self.size))

    def fate(self, on):
        """Each port that must get it, with the DSCP that it must have there."""
        stopped_by = {
            "security group": self.port == UNSENDABLE,
            "firewall group": self.port == FIREWALLED,
            "limit": self.size == _LARGE,
        }
        if any(stopped_by[name] for name in on & stopped_by.keys()):
            return []
        receivers = ["c" if "chain" in on and self.source_port >= CHAINED else "b"]
        receivers += ["tap"] if "tap flow" in on else []
        return [(name, MARK if "mark" in on else 0) for name in receivers]


def probes(number):
    """Each number gives connections of its own."""
    kinds = (ALLOWED, 0), (FIREWALLED, 0), (UNSENDABLE, 0), (ALLOWED + 1, _LARGE)
    return [Probe(base + number, *kind) for base in (_PLAIN, CHAINED) for kind in kinds]


def read_fates(sent, arrived):
    """What became of each probe, in the form of `Probe.fate`, given the frames at each port."""
    seen = defaultdict(list)
    for name in sorted(arrived):
        for frame in arrived[name]:
            ports = header(frame, fields.UDP_SRC), header(frame, fields.UDP_DST)
            seen[ports].append((name, header(frame, fields.IP_DSCP)))
    return {probe: seen[probe[:2]] for probe in sent}
