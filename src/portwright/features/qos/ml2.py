"""Tells Neutron's servers which QoS rules work on the ports that our mechanism driver binds."""

from typing import Any

from neutron.services.qos.drivers.openvswitch.driver import SUPPORTED_RULES
from neutron_lib.services.qos.base import DriverBase

_RULES = ("bandwidth_limit", "dscp_marking", "packet_rate_limit")


class TapDriver(DriverBase):  # type: ignore[misc]
    """A QoS driver for taps, which Neutron's own does not cover. It registers itself."""

    def __init__(self) -> None:
        rules = {name: SUPPORTED_RULES[name] for name in _RULES}
        super().__init__("portwright", ["tap"], ["normal"], rules, True)

    def validate_rule_for_port(self, context: Any, rule: Any, port: Any) -> bool:
        return True

    def validate_rule_for_network(self, context: Any, rule: Any, network_id: str) -> bool:
        return True
