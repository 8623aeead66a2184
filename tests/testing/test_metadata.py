"""The fence around metadata addresses. These tests only ask; none tries to send."""

from ipaddress import ip_address

import pytest

from portwright.testing.metadata import METADATA_ADDRESSES, refuse_metadata


@pytest.mark.parametrize("address", METADATA_ADDRESSES, ids=str)
def test_bytes_that_hold_a_metadata_address_are_refused(address):
    refuse_metadata(bytes(30) + ip_address("192.0.2.1").packed + bytes(20))
    with pytest.raises(ValueError, match="metadata address"):
        refuse_metadata(bytes(30) + address.packed + bytes(20))


def test_a_guest_prohibits_routing_to_metadata_addresses(sandbox):
    guest = sandbox.add_guest("a", "fa:16:3e:00:00:01", plug=False)
    rules = guest.run("ip", "-4", "rule").stdout + guest.run("ip", "-6", "rule").stdout
    for address in METADATA_ADDRESSES:
        assert f"to {address} prohibit" in rules
