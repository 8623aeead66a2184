"""What the uplinks hand to the flow manager, and how much work that takes. No switch is used."""

import random
import sys

import pytest

from portwright.agent.config import Config, UplinkSettings
from portwright.agent.dataplane.dataplane import Dataplane
from portwright.agent.dataplane.deferred_queue import CHUNK
from portwright.agent.dataplane.tunnels import FdbEntry, Peer
from portwright.agent.features.loading import load_features
from portwright.model import Change, FixedIp, Network, Port
from portwright.ovsdb import Interface
from portwright.policy import PolicyIndex

NET = Network("net", network_type="vxlan", segmentation_id=7)


def vtep(number):
    return f"198.18.{number // 250}.{1 + number % 250}"


def mac(number):
    return "fa:16:3e:" + number.to_bytes(3).hex(":")


def ip(number):
    return "10." + ".".join(map(str, number.to_bytes(3)))


def port(number, host, network="net"):
    addresses = (FixedIp(ip(number)),)
    return Port(f"p{number}", network, mac(number), fixed_ips=addresses, host_id=host)


def interface(name, ofport, port_id=None):
    return {name: Interface(name, name, "", ofport, port_id, None, {})}


def dataplane(objects=(), entries=(), ids=None, peers=0, l2_population=True):
    uplinks = UplinkSettings(
        {"wire": "br-ex"},
        "192.0.2.1",
        l2_population=l2_population,
        arp_responder=True,
        peers={f"h{number}": vtep(number) for number in range(peers)},
        tunnel_types=("vxlan", "gre"),
    )
    config = Config(host="here", uplinks=uplinks)
    plane = Dataplane(config, load_features(config), PolicyIndex(objects), entries, ids)
    for ofport, name in enumerate(("int-br-ex", "pw-vxlan", "pw-gre"), 1):
        plane.set_interfaces(interface(name, ofport))
    return plane


def bundles(plane):
    """Compiles all that is left, and returns the number of flows that each bundle changes."""
    sizes = []
    while plane.step():
        sizes.append(len(plane.manager.pending().flows))
        plane.manager.confirm()
    return sizes


def test_a_network_gets_its_segment_once_the_one_that_held_it_has_gone():
    plane = dataplane()

    def on_vlan_100(id_):
        network = Network(id_, network_type="vlan", physical_network="wire", segmentation_id=100)
        return Change((network, Port(id_, id_, mac(1))))

    def failed_after(change):
        plane.apply(change)
        plane.settle()
        return [failure.scope.id for failure in plane.manager.quarantine]

    assert failed_after(on_vlan_100("old")) == []
    assert failed_after(on_vlan_100("new")) == ["new"]
    assert failed_after(Change((), (("ports", "old"), ("networks", "old")))) == []


def test_a_guest_can_take_the_number_that_a_tunnel_port_had():
    plane = dataplane([NET, port(0, "here")], peers=3)
    bundles(plane)

    plane.set_interfaces({"pw-vxlan": None} | interface("tap", 2, "p0"))
    plane.settle()
    assert (plane.planner.ports["p0"].phase, list(plane.closed_ports())) == ("complete", [])


def work(plane, change):
    """The flows that a change sends, and the function calls that it takes, built-ins included."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        change()
        flows = sum(bundles(plane))
    finally:
        sys.setprofile(None)
    return flows, calls


def costs(ports, peers, source):
    """What one more remote port, local port and peer cost on a network of this size."""
    objects = [NET, port(0, "here")]
    if source == "state":
        objects += [port(number, f"h{number % peers}") for number in range(1, ports)]
        plane = dataplane(objects, peers=peers + 1)
    else:
        entries = [FdbEntry("net", vtep(n % peers), mac(n), ip(n)) for n in range(1, ports)]
        entries += [Peer("vxlan", vtep(number)) for number in range(peers)]
        plane = dataplane(objects, entries, l2_population=source == "l2population")
    bundles(plane)

    def add_remote(number, peer):
        if source == "state":
            return plane.apply(Change((port(number, f"h{peer}"),)))
        entries = [Peer("vxlan", vtep(peer)), FdbEntry("net", vtep(peer), mac(number), ip(number))]
        return plane.uplinks.change_entries(dict.fromkeys(entries, True))

    return [
        work(plane, lambda: add_remote(90_000, 1)),
        work(plane, lambda: plane.apply(Change((port(90_001, "here"),)))),
        work(plane, lambda: add_remote(90_002, peers)),
    ]


@pytest.mark.parametrize("source", ["state", "l2population", "tunnel_sync"])
def test_one_more_port_or_peer_costs_the_same_on_a_large_network(source):
    for small, large in zip(costs(200, 20, source), costs(3000, 700, source), strict=True):
        assert large[0] == small[0] <= 8
        assert large[1] <= 2 * small[1]


def test_remote_ports_load_in_chunks_behind_a_new_port():
    entries = [FdbEntry("net", vtep(n % 50), mac(n), ip(n)) for n in range(1, 2001)]
    plane = dataplane(entries=entries)
    bundles(plane)
    plane.apply(Change((NET, port(0, "here"))))
    plane.set_interfaces(interface("tap", 9, "p0"))

    first, *chunks = bundles(plane)
    assert plane.planner.ports["p0"].phase == "complete"
    assert first < 100
    assert sum(chunks) >= 3 * 2000
    assert max(chunks) < 1.1 * CHUNK


@pytest.mark.parametrize("seed", range(8))
def test_after_any_changes_the_flows_equal_a_fresh_compile(seed):
    """Few MACs and addresses, so that they often move, clash and change hands."""
    dice, ids = random.Random(seed), {}
    plane = dataplane(ids=ids, peers=3, l2_population=bool(seed % 2))

    def step():
        plane.step(dice.choice([1, 4, CHUNK]))
        plane.manager.confirm()
        for name, number in plane.manager.take_journal().items():
            ids.pop(name) if number is None else ids.update({name: number})
        assert not list(plane.manager.quarantine)

    for _ in range(300):
        number, network, roll = dice.randrange(6), dice.choice("mn"), dice.random()
        if roll < 0.1:
            kind = dice.choice(["vxlan", "gre", "local"])
            plane.apply(Change((Network(network, "", "", kind, None, ord(network)),)))
        elif roll < 0.35 and network in plane.state.networks:
            host = dice.choice(["here", "here", "h0", "h1", "h2", None])
            plane.apply(Change((port(number, host, network),)))
        elif roll < 0.45:
            plane.apply(Change((), (("ports", f"p{number}"),)))
        elif roll < 0.5:
            plane.set_interfaces(interface("pw-vxlan", dice.choice([2, 5, None])))
        elif roll < 0.52:
            plane.start_over()
        else:
            end = vtep(dice.choice([0, 1, 31, 32]))
            address = FdbEntry(network, end, mac(number), ip(dice.randrange(6)))
            entry = dice.choice([address, address, FdbEntry(network, end), Peer("gre", end)])
            gone = dice.choice([entry, *sorted(plane.uplinks.entries, key=repr)])
            plane.uplinks.change_entries({gone: False, entry: True})
        for _ in range(dice.randrange(3)):
            step()
    while plane.has_urgent or plane.has_queued:
        step()

    fresh = dataplane(plane.state, plane.uplinks.entries, dict(ids), 3, bool(seed % 2))
    fresh.set_interfaces(plane.devices.interfaces)
    fresh.settle()
    assert dict(plane.manager.compiler.flows) == dict(fresh.manager.compiler.flows)
