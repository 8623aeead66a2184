"""What each message does to a real switch."""

import pytest

from portwright import openflow as of
from portwright.openflow import actions as a
from portwright.openflow import fields as f

# UDP from 192.0.2.1:1 to 192.0.2.2:2, without a UDP checksum.
UDP = bytes.fromhex(
    "020000000002 020000000001 0800 4500001c 00000000 4011f6cd c0000201 c0000202 00010002 00080000"
)


def flow(table, priority, cookie=0, terms=(), actions=()):
    key = of.flow_key(table, priority, of.encode_match(terms))
    return of.add_flow(key, cookie, of.encode_instructions(actions))


def places(bridge, table=None):
    return sorted(of.split_key(entry.key)[:2] for entry in bridge.dump(table))


def test_deleting_a_flow_spares_narrower_ones_and_other_priorities(bridge):
    bridge.commit(flow(1, 5), flow(1, 6), flow(1, 5, terms=[f.METADATA.eq(1)]), flow(2, 5))
    bridge.commit(of.delete_flow(of.flow_key(1, 5, b"")))
    assert places(bridge) == [(1, 5), (1, 6), (2, 5)]
    assert places(bridge, table=2) == [(2, 5)]


def test_deleting_a_table_takes_every_cookie_and_spares_the_others(bridge):
    bridge.commit(flow(1, 1, 0x11), flow(1, 2, 0x21), flow(2, 1, 0x12), flow(3, 1, 0x22))
    bridge.commit(of.delete_flows(table=1))
    assert places(bridge) == [(2, 1), (3, 1)]


def test_a_dump_carries_counters_and_timeouts(bridge):
    bridge.ofctl("add-flow", "table=4,idle_timeout=500,hard_timeout=600,actions=drop")
    bridge.send(*[of.packet_out(UDP, [a.Resubmit(4)])] * 3)
    (entry,) = bridge.dump()
    assert (entry.packets, entry.bytes) == (3, 3 * len(UDP))
    assert (entry.hard_timeout, entry.idle_timeout) == (600, 500)


@pytest.mark.parametrize(
    "group",
    [
        of.GroupSpec("all", ()),
        of.GroupSpec("all", ((a.Output(1),), (a.SetField(f.XREGS[0], 1, 3), a.Resubmit(9)))),
        of.GroupSpec("select", ((a.Resubmit(9),),)),
        of.GroupSpec("select", ((a.Output(1),), (a.Output(2),))),
    ],
    ids=str,
)
def test_group_means_the_same_to_the_switch(bridge, group):
    bridge.commit(of.put_group(7, of.GroupSpec("all", ((a.Output(9),),)).encode()))
    bridge.commit(of.put_group(7, group.encode()))
    assert bridge.run(bridge.connection.dump_groups()) == {7: group.encode()}
    from_bytes = bridge.ofctl("dump-groups")
    bridge.commit(of.delete_group(7))
    assert bridge.run(bridge.connection.dump_groups()) == {}
    bridge.ofctl("add-group", f"group_id=7,{group}")
    assert bridge.ofctl("dump-groups") == from_bytes


@pytest.mark.parametrize(
    "meter", [of.MeterSpec(100, burst, unit) for burst in (0, 7) for unit in (True, False)], ids=str
)
def test_meter_means_the_same_to_the_switch(bridge, meter):
    bridge.send(of.add_meter(7, of.MeterSpec(1, 1, True).encode()))
    bridge.send(of.modify_meter(7, meter.encode()))
    assert bridge.run(bridge.connection.dump_meters()) == {7: meter.encode()}
    from_bytes = bridge.ofctl("dump-meters")
    bridge.send(of.delete_meter(7))
    assert bridge.run(bridge.connection.dump_meters()) == {}
    bridge.ofctl("add-meter", f"meter=7,{meter}")
    assert bridge.ofctl("dump-meters") == from_bytes


def test_a_meter_inside_clone_limits_only_that_copy(bridge):
    sender, limited, free = bridge.sandbox.add_wires([None] * 3)
    actions = [a.Clone((a.Meter(1), a.Resubmit(1))), a.Output(free.ofport)]
    bridge.send(of.add_meter(1, of.MeterSpec(1, 5, packets=True).encode()))
    bridge.commit(flow(0, 1, actions=actions), flow(1, 1, actions=[a.Output(limited.ofport)]))
    assert bridge.dump(0)[0].instructions == of.encode_instructions(actions)
    assert "clone(meter:1,resubmit(,1))" in bridge.ofctl("dump-flows")
    for _ in range(100):
        sender.send(UDP)
        assert free.receive(timeout=30) == UDP
    assert 1 <= len(limited.drain()) < 100


def test_flushing_a_zone_spares_the_others(bridge):
    zone = of.Bits(f.METADATA, 0, 16)
    bridge.commit(flow(1, 1, 0, [f.ETH_TYPE.eq(0x0800)], [a.Conntrack(zone, commit=True)]))
    bridge.send(*(of.packet_out(UDP, [a.SetField(f.METADATA, n), a.Resubmit(1)]) for n in (5, 6)))
    assert "zone=5" in bridge.sandbox.appctl("dpctl/dump-conntrack")
    bridge.send(of.flush_zone(5))
    left = bridge.sandbox.appctl("dpctl/dump-conntrack")
    assert "zone=6" in left
    assert "zone=5" not in left


def test_clearing_in_port_lets_a_packet_go_back(bridge):
    wire = bridge.sandbox.add_wire(None)
    port = int(bridge.sandbox.vsctl("get", "Interface", wire.name, "ofport"))

    def datapath_actions(*actions):
        bridge.commit(flow(0, 1, actions=actions))
        trace = bridge.sandbox.appctl("ofproto/trace", bridge.sandbox.bridge, f"in_port={port}")
        return trace.rpartition("Datapath actions: ")[2].strip()

    assert datapath_actions(a.Output(port)) == "drop"
    assert datapath_actions(of.CLEAR_IN_PORT, a.Output(port)) != "drop"


def test_what_does_not_fit_in_a_message_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        flow(0, 0, actions=[a.Output(1)] * 4093)
    with pytest.raises(ValueError, match="do not fit in one group"):
        of.GroupSpec("all", ((a.Output(1),),) * 3000).encode()
