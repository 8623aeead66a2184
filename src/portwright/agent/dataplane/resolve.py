"""From a port in the state to the port that functions see, or the reason why there is none."""

from portwright.model import AddressGroup, Port
from portwright.pipeline import BoundPort
from portwright.policy import PolicyError, PolicyIndex, PortPolicy


def resolve(port: Port, policy_index: PolicyIndex) -> BoundPort:
    """Raises `PolicyError` if the port must stay closed."""
    policy = policy_index.policy(port)
    network = policy_index.state.networks.get(port.broadcast_domain)
    if network is None:
        raise PolicyError(f"network {port.network_id} does not exist")
    if network.fault is not None:
        raise PolicyError(f"network {network.id} is invalid: {network.fault}")
    _check_denied_addresses(policy, policy_index)
    return BoundPort(port, network, policy)


def _check_denied_addresses(policy: PortPolicy, policy_index: PolicyIndex) -> None:
    summaries = [policy_index.summary(ranked.group) for ranked in policy.groups]
    denying = (s for summary in summaries for s in summary.rule_sets if s.action == "deny")
    for remote in filter(None, (rule_set.remote for rule_set in denying)):
        target = policy_index.state.get(remote)
        if isinstance(target, AddressGroup) and target.fault is not None:
            raise PolicyError(f"a deny rule's address group {remote.id} is invalid: {target.fault}")
