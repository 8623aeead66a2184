"""Subnets, and the fields of ports and networks that go with them."""

import pytest

from portwright.model import (
    Change,
    DhcpOption,
    FixedIp,
    HostRoute,
    Network,
    Port,
    State,
    Subnet,
    check_change,
    encode_document,
    encode_option,
    parse_leniently,
    port_warnings,
    read_documents,
)
from portwright.policy import PolicyIndex
from tests.model.reading import PORT, problem, read

NETWORK = Network("n")
SUBNET = Subnet("s", "n", "192.0.2.0/24")


def port(*addresses, id_="p", **fields):
    return Port(id_, "n", f"fa:16:3e:00:00:{ord(id_):02x}", fixed_ips=addresses, **fields)


def refusals(stored, *put):
    return list(map(str, check_change(State([NETWORK, *stored]), Change(put))))


def test_a_subnet_is_read_as_neutron_prints_it():
    (subnet,) = read("""
        subnets:
          - {id: s, network_id: n, cidr: 192.0.2.7/24, ip_version: 4, gateway_ip: 192.0.2.1,
             allocation_pools: [], ipv6_ra_mode: null, dns_nameservers: [192.0.2.53],
             host_routes: [{destination: 10.0.0.0/8, nexthop: 0.0.0.0}]}
    """)
    assert subnet == Subnet(
        "s",
        "n",
        "192.0.2.0/24",
        gateway_ip="192.0.2.1",
        dns_nameservers=("192.0.2.53",),
        host_routes=(HostRoute("10.0.0.0/8", "0.0.0.0"),),
    )


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ("cidr: 10.0.0.0/8, gateway_ip: '2001:db8::1'", "gateway_ip"),
        ("cidr: 10.0.0.0/8, ip_version: 6", "ip_version"),
        ("cidr: 10.0.0.0/8, ipv6_ra_mode: dhcpv6-stateful", "ipv6_ra_mode"),
        ("cidr: 10.0.0.0/8, host_routes: [{destination: 1.0.0.0/8}]", "host_routes[0].nexthop"),
        ("cidr: '2001:db8::/80', ipv6_address_mode: slaac", "ipv6_address_mode"),
        ("cidr: 'a::/64', ipv6_ra_mode: slaac, ipv6_address_mode: dhcpv6-stateful", "ipv6_ra_mode"),
    ],
)
def test_fields_that_disagree_are_refused(fields, place):
    assert problem(f"subnets: [{{id: s, network_id: n, {fields}}}]").field == place


@pytest.mark.parametrize("cidr", ["192.0.2.128/25", "192.0.0.0/16", "192.0.2.0/24"])
def test_subnets_of_one_network_must_not_overlap(cidr):
    assert refusals([SUBNET], Subnet("t", "n", cidr)) == [
        f"subnet 't', cidr: {cidr} overlaps 192.0.2.0/24 of subnet 's' on the same network"
    ]
    assert refusals([SUBNET, Network("m")], Subnet("t", "m", cidr)) == []
    assert refusals([SUBNET], Subnet("s", "n", cidr), Subnet("t", "n", "::/0")) == []


def test_an_address_must_be_in_the_subnet_that_it_names():
    stray = port(FixedIp("10.0.0.1", "s"))
    cause = (
        "port 'p', fixed_ips[0].ip_address: 10.0.0.1 is outside subnet 's', which is 192.0.2.0/24"
    )
    assert refusals([SUBNET], stray) == [cause]
    assert refusals([stray], SUBNET) == [f"subnet 's': does not suit {cause}"]
    assert refusals([], stray) == []
    assert "another network" in refusals([Network("m"), Subnet("s", "m", "10.0.0.0/8")], stray)[0]


def test_an_address_that_names_no_defined_subnet_belongs_to_the_one_that_holds_it():
    subnets = State([SUBNET, Subnet("a", "n", "2001:db8::/64")]).subnets_of("n")
    assert FixedIp("192.0.2.9", "gone").subnet_among(subnets) == SUBNET
    assert FixedIp("10.0.0.1").subnet_among(subnets) is None


@pytest.mark.parametrize("junk", ["[]", "{a: b}", "''", "7", "1.5", "[[1], {opt_name: 3}]", "null"])
def test_fields_that_were_once_ignored_take_any_value(junk):
    objects = read(f"""
        networks: [{{id: n, dns_domain: {junk}}}]
        ports:
          - {{id: p, network_id: n, mac_address: "fa:16:3e:00:00:01", device_id: {junk},
             dns_name: {junk}, extra_dhcp_opts: {junk},
             fixed_ips: [{{ip_address: 10.0.0.1, subnet_id: {junk}}}]}}
    """)
    assert check_change(State(), Change(tuple(objects))) == []
    assert read_documents([("f", encode_document(objects))]).objects == tuple(objects)


def test_a_bad_option_is_refused_once_its_network_has_dhcp():
    booting = port(extra_dhcp_opts=(DhcpOption("bootfile-nam", "x"),))
    assert refusals([], booting) == []
    assert refusals([SUBNET], booting) == [
        "port 'p', extra_dhcp_opts[0].opt_name: unknown DHCPv4 option 'bootfile-nam'; "
        "did you mean 'bootfile-name'?"
    ]
    assert "extra_dhcp_opts[0]" in refusals([booting], SUBNET)[0]


@pytest.mark.parametrize(
    ("option", "encoded"),
    [
        (DhcpOption("bootfile-name", "pxelinux.0"), (67, b"pxelinux.0", None)),
        (DhcpOption("tag:!ipxe,67", "undionly"), (67, b"undionly", False)),
        (DhcpOption("26", "1400"), (26, b"\x05\x78", None)),
        (DhcpOption("router", ""), (3, b"", None)),
        (DhcpOption("121", "10.1.0.0/16,10.0.0.1"), (121, bytes([16, 10, 1, 10, 0, 0, 1]), None)),
        (DhcpOption("224", "01:ff"), (224, b"\x01\xff", None)),
        (DhcpOption("domain-search", "a.bc", 6), (24, b"\x01a\x02bc\0", None)),
    ],
)
def test_options_are_spelt_as_for_dnsmasq(option, encoded):
    assert encode_option(option) == encoded


@pytest.mark.parametrize(
    "option",
    [("53", "1"), ("mtu", "big"), ("router", "::1"), ("wpad", "x" * 256), ("mtu", "99", 5)],
)
def test_an_option_that_cannot_be_sent_is_an_error(option):
    with pytest.raises(ValueError, match=r"^(opt_name|opt_value|ip_version): "):
        encode_option(DhcpOption(*option))


def test_two_ports_with_one_address_draw_a_warning():
    first, second = port(FixedIp("192.0.2.1")), port(FixedIp("192.0.2.1"), id_="q")
    assert list(port_warnings(State([first]), first)) == []
    (warning,) = port_warnings(State([first, second]), first)
    assert str(warning) == "port 'p', fixed_ips[0]: port 'q' also has 192.0.2.1 on the same network"


def test_an_address_pair_with_a_multicast_mac_leaves_the_port_as_it_is_without():
    pair = {"ip_address": "192.0.2.9", "mac_address": "03:bf:c0:00:02:09"}
    plain, paired = (
        parse_leniently("ports", PORT | {"allowed_address_pairs": p}) for p in ([], [pair])
    )
    policy_index = PolicyIndex([paired])
    assert policy_index.policy(paired) == policy_index.policy(plain)
    (warning,) = port_warnings(policy_index.state, paired)
    assert warning.field == "allowed_address_pairs[0]"
