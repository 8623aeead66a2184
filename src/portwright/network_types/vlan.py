"""VLAN networks (IEEE 802.1Q)."""

from portwright.network_types import IdField, TypeDriver


class Vlan(TypeDriver):
    """One VLAN of a physical network."""

    id_field = IdField.VLAN_TAG
    highest_id = 4094
