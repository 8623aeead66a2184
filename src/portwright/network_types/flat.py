"""Flat networks."""

from portwright.network_types import TypeDriver


class Flat(TypeDriver):
    """The untagged frames of a physical network."""
