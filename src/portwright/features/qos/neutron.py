"""QoS under Neutron: the stock agent's `qos` extension."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from portwright.model import QosPolicy, StateObject, parse_leniently
from portwright.neutron.adapter import Adapter, LocalPort, Lookup, Resource

from .feature import inherits_policy

_RULE_FIELDS = (
    "dscp_mark",
    "max_kbps",
    "max_burst_kbps",
    "max_kpps",
    "max_burst_kpps",
    "min_kbps",
    "min_kpps",
    "direction",
)


class QosAdapter(Adapter):
    """Gives each port its own policy, or else its network's."""

    extension = "qos"
    object_types = {"QosPolicy": "1.10"}
    kinds = (QosPolicy,)
    # The stock agent's limits are in the database, where a change of policy would not reach them.
    reset_on_adoption = {
        "Interface": {"ingress_policing_rate": 0, "ingress_policing_burst": 0},
        "Port": {"qos": ["set", []]},
    }
    on_server = "portwright.features.qos.ml2:TapDriver"

    def objects(self, port: LocalPort, neutron: Lookup) -> Iterator[StateObject]:
        if policy := _policy_of(port, neutron):
            rules = list(map(_rule, policy.fields.get("rules") or ()))
            raw = policy.pick("id", "name", "project_id") | {"rules": rules}
            yield parse_leniently(QosPolicy.section, raw)

    def port_fields(self, port: LocalPort, neutron: Lookup) -> Mapping[str, Any]:
        policy = _policy_of(port, neutron)
        return {"qos_policy_id": policy and policy.id}


def _policy_of(port: LocalPort, neutron: Lookup) -> Resource | None:
    id_ = port.resource.fields.get("qos_policy_id")
    if not id_ and inherits_policy(port.port):
        network = neutron.get("Network", port.port.network_id)
        id_ = network and network.fields.get("qos_policy_id")
    return neutron.get("QosPolicy", id_)


def _rule(rule: Mapping[str, Any]) -> dict[str, Any]:
    """The object type QosBandwidthLimitRule is the rule type bandwidth_limit."""
    words = re.findall(r"[A-Z][a-z]*", str(rule.get("object")))
    given = {key: rule[key] for key in _RULE_FIELDS if rule.get(key) is not None}
    return {"type": "_".join(words[1:-1]).lower(), **given}
