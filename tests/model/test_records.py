import pytest

from portwright.model import (
    AddressPair,
    BandwidthLimitRule,
    DscpMarkingRule,
    FixedIp,
    Network,
    Port,
    Scope,
)
from tests.model.reading import PORT, problem, read, with_port


@pytest.mark.parametrize(
    "mac", ["FA:16:3E:00:00:01", "fa-16-3e-00-00-01", "fa16.3e00.0001", "fa163e000001"]
)
def test_a_mac_address_has_one_canonical_spelling(mac):
    assert read(with_port(mac_address=mac)) == (Port(**PORT),)


def test_a_ports_lists_are_canonical_and_without_repeats():
    (port,) = read(
        with_port(
            fixed_ips=[{"ip_address": "2001:DB8::0:1"}, {"ip_address": "2001:db8::1"}],
            allowed_address_pairs=[
                {"ip_address": "10.0.0.9/24"},
                {"ip_address": "10.0.0.0/24", "mac_address": None},
                {"ip_address": "0.0.0.0/0"},
                {"ip_address": "10.0.0.9", "mac_address": "00:00:5E:00:01:01"},
            ],
            security_groups=["b", 1, "b", "1"],
        )
    )
    assert port.fixed_ips == (FixedIp("2001:db8::1"),)
    assert port.allowed_address_pairs == (
        AddressPair("10.0.0.0/24"),
        AddressPair("0.0.0.0/0"),
        AddressPair("10.0.0.9/32", "00:00:5e:00:01:01"),
    )
    assert port.security_groups == ("b", "1")


def test_neutrons_other_fields_have_no_effect():
    extras = {
        "binding:host_id": "",
        "binding:profile": None,
        "device_profile": "vm",
        "dns_assignment": [{"hostname": "a"}],
        "fixed_ips": [{"ip_address": "10.0.0.1"}],
        "tenant_id": "t",
        "trusted": True,
    }
    expected = Port(**PORT, project_id="t", fixed_ips=(FixedIp("10.0.0.1"),))
    assert read(with_port(**extras)) == (expected,)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("mac_address", "01:00:5e:00:00:01", "multicast"),
        ("mac_address", "ff:ff:ff:ff:ff:ff", "multicast"),
        ("mac_address", "00:00:00:00:00:00", "zero address"),
        ("mac_address", "fa:16:3e:00:00", "not a MAC address"),
        ("network_id", None, "not null"),
        ("network_id", "", "is empty"),
        ("fixed_ips", [{"ip_address": "10.0.0.1/24"}], "without a length"),
        ("fixed_ips", [{"ip_address": "0.0.0.0"}], "not a unicast"),
        ("fixed_ips", [{"ip_address": "ff02::1"}], "not a unicast"),
        ("fixed_ips", ["10.0.0.1"], "a mapping with 'ip_address'"),
        ("fixed_ips", [{"subnet_id": "s"}], "is required"),
        ("allowed_address_pairs", [{"ip_address": "::/0", "mac": "x"}], "unknown key"),
        ("security_groups", "web", "expected a list"),
        ("security_groups", "", "expected a list"),
        ("security_groups", [None], "not null"),
        ("security_group", ["web"], "did you mean 'security_groups'?"),
        ("port_security_enabled", 0, "true or false"),
        ("port_security_enabled", "", "is empty"),
        ("name", "a\0b", "NUL"),
        ("name", "a\ud800", "surrogate"),
        ("binding:profile", {"a": float("nan")}, "not finite"),
        ("binding:profile", {"a": 2**70}, "64 bits"),
        ("binding:profile", [], "expected a mapping"),
        ("fault", "none", "unknown key"),
    ],
)
def test_a_bad_port_field_is_refused(field, value, cause):
    found = problem(with_port(**{field: value}))
    assert (found.kind, found.id) == ("ports", "p")
    assert found.field.startswith(field)
    assert cause in found.cause


def test_a_tenant_id_must_agree_with_the_project_id():
    assert problem(with_port(project_id="a", tenant_id="b")).field == "tenant_id"


def test_binding_details_keep_their_types_in_yaml():
    (port,) = read(
        "ports: [{id: p, network_id: n, mac_address: 52:54:00:12:34:56, binding:vif_details:"
        " {a: true, b: 'true', c: 7, d: '7', e: 1.5, f: 0000:03:10.1, g: [null], h: }}]"
    )
    assert port.mac_address == "52:54:00:12:34:56"
    assert port.vif_details == {
        "a": True, "b": "true", "c": 7, "d": "7", "e": 1.5, "f": "0000:03:10.1", "g": [None],
        "h": None,
    }  # fmt: skip


def network(type_, physical=None, segment=None):
    keys = ("provider:network_type", "provider:physical_network", "provider:segmentation_id")
    return {"networks": [{"id": "n", **dict(zip(keys, (type_, physical, segment), strict=True))}]}


def test_a_network_names_its_segment():
    assert read(network("VLAN", "phys", "4094")) == (Network("n", "", "", "vlan", "phys", 4094),)
    assert read(network(None)) == (Network("n"),)


@pytest.mark.parametrize(
    ("segment", "cause"),
    [
        (("stt", None, 5), "not one of"),
        (("vlan", "phys", 4095), "between 1 and 4094"),
        (("vlan", "phys"), "required for a vlan"),
        (("flat",), "required for a flat"),
        (("vxlan", None, 2**24), "between"),
        (("vxlan", "phys", 5), "no meaning on a vxlan"),
        ((None, None, 5), "no meaning on a local"),
    ],
)
def test_a_segment_that_does_not_fit_its_type_is_refused(segment, cause):
    assert cause in problem(network(*segment)).cause


@pytest.mark.parametrize(
    ("text", "scope"),
    [("ALL", "all"), ("null", None), ("{projects: [1, b]}", Scope(projects=("1", "b")))],
)
def test_apply_to_is_read(text, scope):
    assert read(f"security_groups: [{{id: g, apply_to: {text}}}]")[0].apply_to == scope


@pytest.mark.parametrize(
    "text", ["{}", "{networks: []}", "{network: [a]}", "{networks: a}", "[]", "", "''", "true"]
)
def test_an_apply_to_that_would_select_nothing_is_refused(text):
    assert problem(f"security_groups: [{{id: g, apply_to: {text} }}]").field.startswith("apply_to")


def test_an_address_group_holds_masked_prefixes():
    (group,) = read("address_groups: [{id: a, addresses: [10.0.0.1, 10.0.0.1/32, 1.2.3.4/8]}]")
    assert group.addresses == ("10.0.0.1/32", "1.0.0.0/8")


def test_qos_rules_are_read_by_type():
    (policy,) = read(
        "qos_policies: [{id: q, rules: [{type: DSCP_marking, dscp_mark: '26', id: r},"
        " {type: bandwidth_limit, max_kbps: 9, max_burst_kbps: null, direction: Ingress}]}]"
    )
    assert policy.rules == (DscpMarkingRule(26), BandwidthLimitRule(9, 0, "ingress"))


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("{type: minimum_latency, min_kbps: 1}", "'minimum_latency' is not one of"),
        ("{type: minimum_packet_rate, min_kpps: 1, direction: up}", "'up' is not one of"),
        ("{dscp_mark: 26}", "not one of dscp_marking"),
        ("{type: dscp_marking, dscp_mark: 27}", "not one of 0, 8"),
        ("{type: packet_rate_limit}", "is required"),
        ("{type: bandwidth_limit, max_kbps: 1}, {type: bandwidth_limit, max_kbps: 2}", "than one"),
    ],
)
def test_a_bad_qos_rule_is_refused(rules, cause):
    assert cause in problem(f"qos_policies: [{{id: q, rules: [{rules}]}}]").cause
