"""What `preflight` and `release` say of a hybrid host's ports."""

import dataclasses
import json

from msgspec.structs import replace

from portwright.agent.config import Config
from portwright.model import State, read_documents
from portwright.neutron.adoption.differences import hybrid
from portwright.neutron.adoption.release import judge
from portwright.neutron.config.stock import Settings
from portwright.ovsdb import Interface
from tests.support.states import group, pairs, port, router, state

PORTS = state(
    port("a", device_owner="compute:nova"),
    port("b", device_owner="Octavia:health-mgr"),
    port("c", device_owner="compute:nova"),
    router(),
)
STATE = State(read_documents([("state", json.dumps(PORTS).encode())]).objects)
HYBRID = Settings(hybrid=True)


def plugged(**names):
    return [Interface("", name, "", 1, id_, None, {}) for id_, name in names.items()]


def test_a_services_own_port_becomes_filtered_and_does_not_bar_the_way_back():
    interfaces = plugged(a="qvoa", b="o-hm0", router="qr-1")
    (line,) = (line for line in hybrid(Config(), STATE, interfaces, []) if line.startswith("port"))
    assert line.startswith("port b (o-hm0)")
    verdict = judge(HYBRID, STATE, interfaces)
    assert verdict.objections == []
    assert ["o-hm0" in line for line in verdict.warnings] == [True]


def changes_for(*objects):
    """The lines that this state adds to those of every hybrid host."""
    here = State(read_documents([("state", json.dumps(state(*objects)).encode())]).objects)
    interfaces = plugged(**{id_: f"qvo{id_}" for id_ in here.ports})
    always = set(hybrid(Config(), State([]), [], []))
    return [line for line in hybrid(Config(), here, interfaces, []) if line not in always]


def test_ports_whose_sources_iptables_does_not_check_are_named_by_ip_version():
    v4, v6 = ({"fixed_ips": [{"ip_address": ip}]} for ip in ("10.0.0.9", "2001:db8::9"))
    assert changes_for(port("a"), port("b", **v4, **pairs("2001:db8:1::/64")), router()) == []
    assert changes_for(port("a", **v4, port_security_enabled=False)) == []
    no_v4, no_v6 = changes_for(port("a", **v4), port("b", **v6), port("c", fixed_ips=[]))
    assert ("no IPv4 address" in no_v4, no_v4.endswith(": b, c")) == (True, True)
    assert ("no IPv6 address" in no_v6, no_v6.endswith(": a, c")) == (True, True)
    _, many = changes_for(*(port(f"p{n}", number=n, fixed_ips=[]) for n in range(1, 8)))
    assert many.endswith("p5 and 2 more")


def test_a_port_is_named_for_a_pairs_own_or_multicast_mac_and_for_a_stateless_group():
    lines = changes_for(
        port("a", **pairs("10.0.0.9", mac="03:bf:0a:00:00:09")),
        port("b", **pairs("10.0.0.8", mac="00:00:5e:00:01:07")),
        port("c", "fast"),
        port("d", "usual", **pairs("10.0.0.7")),
        group("fast", stateful=False),
        group("usual"),
    )
    expected = {"a": "multicast MAC", "b": "DHCP", "c": "fragments"}
    for line, (id_, words) in zip(lines, expected.items(), strict=True):
        assert (line.startswith(f"port {id_} "), words in line) == (True, True)


def test_a_guest_or_an_unknown_port_without_a_linux_bridge_bars_it():
    interfaces = plugged(a="qvoa", c="tapc", unknown="tapx")
    assert len(judge(HYBRID, STATE, interfaces).objections) == 2
    assert judge(Settings(), STATE, interfaces).objections == []


def test_only_the_subport_of_a_hybrid_trunk_becomes_filtered_and_the_trunk_can_go_back():
    plug = {"vif_details": {"ovs_hybrid_plug": True}}
    parent = replace(STATE.ports["a"], device_owner="compute:nova", **plug)
    state = State([parent, replace(STATE.ports["c"], device_owner="trunk:subport", **plug)])
    ends = [dataclasses.replace(end, type="patch") for end in plugged(a="tpi-a", c="spi-c")]
    verdict = judge(HYBRID, state, ends)
    assert (verdict.objections, ["spi-c" in line for line in verdict.warnings]) == ([], [True])
    (line,) = (line for line in hybrid(Config(), state, ends, []) if "no Linux bridge" in line)
    assert line.startswith("port c (spi-c)")


def test_only_a_host_that_ran_without_a_firewall_goes_back_to_none():
    none, interfaces = Settings(filters=False), plugged(a="tapa")
    assert judge(none, STATE, interfaces).objections == []
    grouped = State([replace(STATE.ports["a"], security_groups=("web",))])
    (objection,) = judge(none, grouped, interfaces).objections
    assert "would have no firewall" in objection
