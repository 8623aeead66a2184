"""Ranges, prefixes and frames, against plain arithmetic and the standard library."""

from ipaddress import ip_network

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from portwright.policy import parse_frame, parse_prefix, port_masks
from portwright.testing import frames
from tests.support.states import A6, R6, A, R

SEEDED = settings(derandomize=True, deadline=None, database=None)
PORTS = st.integers(1, 65535)


@SEEDED
@given(PORTS, PORTS)
@example(1, 65534)
def test_masks_tile_a_range_exactly(one, other):
    low, high = sorted((one, other))
    masks = port_masks(low, high)
    covered = [n for value, mask in masks for n in range(value, (value | ~mask & 0xFFFF) + 1)]
    assert covered == list(range(low, high + 1))
    assert all(value & mask == value for value, mask in masks)
    assert len(masks) <= 30


@SEEDED
@given(st.ip_addresses(), st.integers(0, 128))
def test_a_prefix_is_read_as_the_standard_library_reads_it(address, length):
    text = f"{address}/{min(length, address.max_prefixlen)}"
    prefix, network = parse_prefix(text), ip_network(text, strict=False)
    assert (prefix.address, prefix.mask) == (int(network[0]), int(network.netmask))
    assert prefix.covers(parse_prefix(str(address)))


@pytest.mark.parametrize("text", ["", "10.0.0.0/33", "10.0.0.0/-1", "::/129", "10.0.0/8", "a\0"])
def test_what_is_no_prefix_is_refused(text):
    with pytest.raises(ValueError, match="not an IP address or prefix"):
        parse_prefix(text)


@pytest.mark.parametrize(("vm", "peer"), [(A, R), (A6, R6)])
def test_a_frame_is_read_from_its_first_fragment_only(vm, peer):
    first, later = frames.fragments(frames.udp(vm, peer, 53, 999, payload=bytes(8)), 8)
    packet = parse_frame(first, "egress")
    assert (str(packet), packet.local.host) == (f"udp port 53 to {peer.ip}", vm.ip)
    assert parse_frame(later, "egress") is None
    assert all(parse_frame(first[:size], "egress") is None for size in range(len(first) - 4))
