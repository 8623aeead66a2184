"""The addresses of cloud metadata services, to which nothing in a sandbox may send.

A sandbox has no way out. This is a second fence, for tests that run on a cloud's machines: check
rules about these addresses with `explain` or `ofproto/trace` instead.
"""

from ipaddress import ip_address

METADATA_ADDRESSES = tuple(map(ip_address, ("169.254.169.254", "fe80::a9fe:a9fe", "fd00:ec2::254")))
_PACKED = tuple(address.packed for address in METADATA_ADDRESSES)


def names_metadata(data: bytes) -> bool:
    """Whether a frame, or a packed address, holds a metadata address anywhere."""
    return any(address in data for address in _PACKED)


def refuse_metadata(data: bytes) -> None:
    if names_metadata(data):
        raise ValueError("refusing to send to a metadata address; use explain or ofproto/trace")
