import json

import pytest
from msgspec.structs import replace

from portwright.model import (
    DscpMarkingRule,
    FixedIp,
    InvalidState,
    Rule,
    encode_document,
    parse_document_leniently,
    parse_leniently,
    parse_rule_leniently,
)
from tests.model.reading import PORT

SSH = {"direction": "ingress", "protocol": "tcp", "port_range_min": 22, "port_range_max": 22}


def group(*rules):
    return parse_leniently(
        "security_groups", {"id": "g", "new": 1, "security_group_rules": list(rules)}
    )


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"protocol": "vrrp"}, Rule("ingress", protocol=112)),
        ({"protocol": "what"}, Rule("ingress")),
        ({"port_range_max": "x"}, Rule("ingress", protocol=6)),
        ({"remote_ip_prefix": "10.0.0.0/33"}, Rule("ingress", "IPv4", 6, 22, 22)),
        ({"remote_ip_prefix": "::1", "ethertype": "IPv4"}, Rule("ingress", "IPv4", 6, 22, 22)),
        ({"remote_ip_prefix": "::1", "remote_group_id": "a"}, Rule("ingress", "IPv6", 6, 22, 22)),
        ({"action": "reject"}, Rule("ingress", "IPv4", 6, 22, 22, action="deny")),
    ],
)
def test_a_bad_rule_keeps_what_is_readable_and_harms_only_itself(fields, kept):
    lenient = group(SSH | fields, SSH | {"unheard_of": 1})
    bad, good = lenient.rules
    assert bad.fault
    assert replace(bad, fault=None) == kept
    assert parse_rule_leniently(SSH | fields) == bad
    assert good == Rule("ingress", "IPv4", 6, 22, 22)
    assert lenient.fault is None


def test_a_deny_covers_every_direction_and_family_that_it_might_mean():
    unclear = {"direction": "up", "ethertype": "IPv5", "protocol": "icmp"}
    assert len(group(unclear).rules) == 1
    rules = group(unclear | {"action": "deny"}).rules
    assert {(rule.direction, rule.ethertype, rule.protocol) for rule in rules} == {
        ("ingress", "IPv4", 1),
        ("ingress", "IPv6", 58),
        ("egress", "IPv4", 1),
        ("egress", "IPv6", 58),
    }


def test_a_fault_survives_being_stored_and_parsed_again():
    lenient = group(SSH | {"remote_ip_prefix": "nonsense"})
    assert parse_document_leniently(encode_document([lenient])) == (lenient,)


def test_a_bad_address_is_left_out_and_noted():
    lenient = parse_leniently(
        "address_groups", {"id": "a", "addresses": ["10.0.0.0/33", "10.0.0.1"]}
    )
    assert lenient.addresses == ("10.0.0.1/32",)
    assert lenient.fault.startswith("addresses[0]: ")


def test_a_bad_field_faults_its_port():
    fields = {"mac_address": None, "fixed_ips": [{"ip_address": "x"}, {"ip_address": "10.0.0.1"}]}
    port = parse_leniently("ports", PORT | fields)
    assert "mac_address" in port.fault
    assert "fixed_ips[0].ip_address" in port.fault
    assert port.fixed_ips == (FixedIp("10.0.0.1"),)


def test_a_network_of_an_unknown_type_is_on_no_segment():
    raw = {"id": "n", "provider:network_type": "lisp", "provider:segmentation_id": 5}
    network = parse_leniently("networks", raw)
    assert "lisp" in network.fault
    assert (network.network_type, network.segmentation_id) == ("local", None)


def test_an_unimplemented_qos_rule_is_left_out_and_noted():
    rules = [{"type": "minimum_latency"}, {"type": "dscp_marking", "dscp_mark": 8}]
    policy = parse_leniently("qos_policies", {"id": "q", "rules": rules})
    assert "minimum_latency" in policy.fault
    assert policy.rules == (DscpMarkingRule(8),)


@pytest.mark.parametrize("raw", [{}, {"id": ""}, {"id": None}, {"id": ["a"]}, "port"])
def test_an_object_without_an_id_is_refused(raw):
    with pytest.raises(InvalidState, match=r"^port"):
        parse_leniently("ports", raw)


def test_half_a_surrogate_pair_harms_only_its_object():
    data = json.dumps({"networks": [{"id": "a", "name": "\ud800"}, {"id": "b"}], "routers": []})
    assert [bool(each.fault) for each in parse_document_leniently(data.encode())] == [True, False]


@pytest.mark.parametrize("data", [b"", b"[]", b'{"ports": 1}', b"[" * 100_000], ids=len)
def test_what_is_no_document_is_not_taken_for_an_empty_one(data):
    with pytest.raises(InvalidState):
        parse_document_leniently(data)
