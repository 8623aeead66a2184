"""Which QoS rules hold for a port."""

from portwright.feature import Feature, StateView
from portwright.model import Port, QosPolicy, QosRule
from portwright.pipeline import BoundPort

from .bandwidth import BANDWIDTH
from .dscp import DscpMarking
from .minimums import MinimumBandwidth, unenforced

# As in Neutron, a network's policy spares its DHCP servers and routers, but not routers' gateways.
_INFRASTRUCTURE = ("network:", "neutron:")
_GATEWAYS = ("network:router_gateway", "network:floatingip_agent_gateway")


class Qos(Feature):
    """Enforces a port's QoS policy, or else its network's.

    A policy is no filter, so one that is missing or invalid leaves the port working.
    """

    name = "qos"
    kinds = (QosPolicy,)
    functions = (DscpMarking, *BANDWIDTH, MinimumBandwidth)
    on_by_default = True
    neutron = "portwright.features.qos.neutron:QosAdapter"

    def port_data(self, port: BoundPort, state: StateView) -> tuple[QosRule, ...] | None:
        """Functions find the rules in `port.qos`."""
        if (id_ := _policy_id(port)) is None:
            return None
        if (policy := state.get(QosPolicy, id_)) is None:
            state.warn(f"QoS policy {id_} does not exist, so the port has no QoS")
            return None
        if policy.fault is not None:
            state.warn(f"only a part of QoS policy {id_} is enforced: {policy.fault}")
        for minimum in unenforced(policy.rules, port.network):
            state.warn(f"QoS policy {id_} has {minimum}, which no host enforces")
        return policy.rules


class Placement(Feature):
    """Under Neutron, reports the bandwidth and packet rate that this host can guarantee."""

    name = "placement"
    neutron = "portwright.features.qos.placement:PlacementAdapter"


def inherits_policy(port: Port) -> bool:
    owner = port.device_owner
    return owner.startswith(_GATEWAYS) or not owner.startswith(_INFRASTRUCTURE)


def _policy_id(port: BoundPort) -> str | None:
    inherited = port.network.qos_policy_id if inherits_policy(port.port) else None
    return port.port.qos_policy_id or inherited
