import pytest

from portwright.model import PROTOCOLS, Rule, parse_protocol, protocol_name
from tests.model.reading import problem, read, with_rule


def ports(low, high):
    return f"port_range_min: {low}, port_range_max: {high}"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("protocol: null, remote_ip_prefix: ~, ethertype: null", ("IPv4",)),
        ("protocol: 0", ("IPv4",)),
        ("protocol: ANY, ethertype: ipv6", ("IPv6",)),
        ("protocol: '253'", ("IPv4", 253)),
        (f"protocol: TCP, {ports('022', '022')}", ("IPv4", 6, 22, 22)),
        (f"protocol: '6', {ports(repr(' 22'), 23.0)}", ("IPv4", 6, 22, 23)),
        (f"protocol: tcp, {ports(1, 65535)}", ("IPv4", 6)),
        (f"protocol: tcp, {ports(2, 65535)}", ("IPv4", 6, 2, 65535)),
        (f"protocol: dccp, {ports(5, 6)}", ("IPv4", 33, 5, 6)),
        (f"protocol: udplite, {ports(5, 6)}", ("IPv4", 136, 5, 6)),
        (f"protocol: icmp, {ports(0, 0)}", ("IPv4", 1, 0, 0)),
        (f"protocol: icmp, {ports(8, 0)}", ("IPv4", 1, 8, 0)),
        ("protocol: icmp, port_range_min: 8", ("IPv4", 1, 8)),
        ("protocol: icmp, ethertype: IPv6", ("IPv6", 58)),
        ("protocol: 1, remote_ip_prefix: '::/0'", ("IPv6", 58)),
        ("remote_ip_prefix: 10.1.2.3/8", ("IPv4", None, None, None, "10.0.0.0/8")),
        ("remote_ip_prefix: 0.0.0.0", ("IPv4", None, None, None, "0.0.0.0/32")),
        ("remote_ip_prefix: 2001:DB8:0::01", ("IPv6", None, None, None, "2001:db8::1/128")),
        ("remote_ip_prefix: 0.0.0.0/0, remote_group_id: 007", ("IPv4", *[None] * 4, "007")),
        ("security_group_id: g, normalized_cidr: null, tags: [a]", ("IPv4",)),
    ],
)
def test_a_rule_is_read_into_its_canonical_form(fields, expected):
    assert read(with_rule(fields))[0].rules == (Rule("ingress", *expected),)


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ("remote_ip_prefx: 10.0.0.0/8", "remote_ip_prefx", "did you mean 'remote_ip_prefix'?"),
        ("Protocol: tcp", "Protocol", "did you mean 'protocol'?"),
        ("fault: x", "fault", "unknown key"),
        ("remote_ip_prefix: ''", "remote_ip_prefix", "is empty"),
        ("remote_ip_prefix: ", "remote_ip_prefix", "is empty"),
        ("remote_group_id: ''", "remote_group_id", "is empty"),
        ("remote_address_group_id: ", "remote_address_group_id", "is empty"),
        ("protocol: ", "protocol", "is empty"),
        ("action: null", "action", "not one of allow, deny"),
        ("action: drop", "action", "not one of allow, deny"),
        ("provider: 1", "provider", "expected true or false"),
        ("remote_ip_prefix: []", "remote_ip_prefix", "not a list"),
        ("remote_ip_prefix: 0", "remote_ip_prefix", "not an IP address"),
        ("remote_ip_prefix: 10.0.0.0/33", "remote_ip_prefix", "from 0 to 32"),
        ("remote_ip_prefix: 10.0.0.0/", "remote_ip_prefix", "from 0 to 32"),
        ("remote_ip_prefix: 10.0.0.1/0.0.0.0", "remote_ip_prefix", "from 0 to 32"),
        ("remote_ip_prefix: 10/8", "remote_ip_prefix", "not an IP address"),
        ("remote_ip_prefix: 10.0.0.010", "remote_ip_prefix", "leading zero"),
        ("remote_ip_prefix: fe80::1%eth0", "remote_ip_prefix", "zone id"),
        ("remote_ip_prefix: 0.0.0.0/0, ethertype: IPv6", "remote_ip_prefix", "is IPv4, but"),
        ("normalized_cidr: 10.0.0.0/8", "normalized_cidr", "write remote_ip_prefix"),
        ("remote_ip_prefix: 10.0.0.0/8, remote_group_id: g", "remote_group_id", "one remote"),
        ("protocol: tpc", "protocol", "unknown protocol"),
        ("protocol: 256", "protocol", "between 0 and 255"),
        ("protocol: false", "protocol", "unknown protocol"),
        ("protocol: icmpv6", "protocol", "needs ethertype IPv6"),
        ("protocol: 44", "protocol", "needs ethertype IPv6"),
        (ports(22, 22), "port_range_min", "need a protocol"),
        (ports(1, 65535), "port_range_min", "need a protocol"),
        (f"protocol: vrrp, {ports(112, 112)}", "port_range_min", "vrrp has no ports"),
        (f"protocol: tcp, {ports(0, 65535)}", "port_range_min", "0 is not a port"),
        (f"protocol: tcp, {ports(23, 22)}", "port_range_max", "is below"),
        (f"protocol: tcp, {ports(1, 65536)}", "port_range_max", "between"),
        (f"protocol: tcp, {ports('true', 22)}", "port_range_min", "decimal number"),
        (f"protocol: tcp, {ports('0x16', 22)}", "port_range_min", "decimal number"),
        (f"protocol: tcp, {ports(21.5, 22)}", "port_range_min", "decimal number"),
        ("protocol: tcp, port_range_min: 22", "port_range_min", "give both"),
        ("protocol: icmp, port_range_max: 0", "port_range_max", "needs a type"),
        ("protocol: icmp, port_range_min: 256", "port_range_min", "ICMP type"),
        (f"protocol: icmp, {ports(1, 65535)}", "port_range_max", "ICMP code"),
        ("security_group_id: other", "security_group_id", "another group"),
    ],
)
def test_a_doubtful_rule_is_refused_by_field(fields, field, cause):
    found = problem(with_rule(fields))
    assert (found.kind, found.id) == ("security_groups", "g")
    assert found.field == f"security_group_rules[0].{field}"
    assert cause in found.cause


def group_of(*rules):
    return {"security_groups": [{"id": "g", "security_group_rules": rules}]}


def test_equal_rules_are_all_kept():
    rule = {"direction": "egress"}
    assert read(group_of(rule, rule))[0].rules == (Rule("egress"),) * 2


def test_two_rules_of_a_group_cannot_share_an_id():
    found = problem(
        group_of({"direction": "egress", "id": "a"}, {"direction": "ingress", "id": "a"})
    )
    assert found.field == "security_group_rules[1].id"
    assert "security_group_rules[0]" in found.cause


def test_a_rule_needs_a_direction():
    assert problem(group_of({})).cause == "is required"


def test_a_json_boolean_is_no_number():
    assert "not false" in problem(group_of({"direction": "egress", "protocol": False})).cause


def test_every_protocol_name_and_number_parses_back():
    for number in (*PROTOCOLS.values(), 200):
        assert parse_protocol(protocol_name(number), "IPv6") == (58 if number == 1 else number)
    assert parse_protocol("any", "IPv4") is None
    with pytest.raises(ValueError, match="did you mean 'udplite'"):
        parse_protocol("udp-lite", "IPv4")
