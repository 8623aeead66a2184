"""A port is found by whatever a ticket has."""

import pytest

from portwright.agent.api.lookup import Ambiguous, find_named, find_port
from portwright.agent.errors import NotFound
from portwright.model import AddressPair, FixedIp, Network, Port, State
from portwright.ovsdb import Interface

WEB = "0a1b2c3d-4e5f-4000-8000-000000000001"
STATE = State(
    [
        Network("7f00aa00-1", name="app"),
        Port(
            WEB,
            "app",
            "fa:16:3e:00:00:01",
            name="web",
            device_id="instance-1",
            fixed_ips=(FixedIp("192.0.2.1"), FixedIp("2001:db8::1"), FixedIp("192.0.2.9")),
            allowed_address_pairs=(AddressPair("192.0.2.100/32"), AddressPair("192.0.2.2/32")),
        ),
        Port("db-10", "app", "fa:16:3e:00:00:02", fixed_ips=(FixedIp("192.0.2.2"),)),
        Port("twin", "other", "fa:16:3e:00:00:03", fixed_ips=(FixedIp("192.0.2.9"),), host_id="h2"),
    ]
)
INTERFACES = {"vnet7": Interface("u", "vnet7", "", 3, WEB, None, {})}


@pytest.mark.parametrize(
    "word",
    [
        *(WEB, "web", "0a1b", "instance-1", "vnet7", "tap0a1b2c3d-4e"),
        *("192.0.2.1", "2001:DB8:0::1", "192.0.2.100", "FA-16-3E-00-00-01"),
    ],
)
def test_each_way_of_naming_a_port_finds_it(word):
    assert find_port(STATE, INTERFACES, word).id == WEB


def test_a_fixed_address_outranks_an_address_pair():
    assert find_port(STATE, {}, "192.0.2.2").id == "db-10"


def test_an_ambiguous_word_lists_its_matches():
    with pytest.raises(Ambiguous, match=rf"fits 2 ports.*{WEB} \(web\).*twin .* at host h2"):
        find_port(STATE, {}, "192.0.2.9")


def test_a_command_that_changes_something_cuts_only_a_uuid_short():
    assert find_port(STATE, {}, "db-1").id == "db-10"
    assert find_port(STATE, {}, "0a1b2c3d", careful=True).id == WEB
    for word in ("db-1", "0a1b", ""):
        with pytest.raises(NotFound):
            find_port(STATE, {}, word, careful=True)


def test_other_objects_go_by_name():
    assert find_named(STATE, "networks", "app") == find_named(STATE, "networks", "7f00")
