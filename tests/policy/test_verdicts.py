"""Rules in words."""

from portwright.model import Rule
from portwright.policy import describe_rule


def test_a_rule_for_ipv6_does_not_read_as_one_for_ipv4():
    ssh = {"direction": "ingress", "protocol": 6, "port_range_min": 22, "port_range_max": 22}
    assert describe_rule(Rule(**ssh, ethertype="IPv4")) == "tcp port 22 from anywhere"
    assert describe_rule(Rule(**ssh, ethertype="IPv6")) == "tcp port 22 from anywhere over IPv6"
