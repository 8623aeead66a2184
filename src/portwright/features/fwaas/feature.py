"""Gives each port its firewall group's policies, and those their flows."""

from collections.abc import Iterator
from functools import partial

from portwright.feature import Feature, StateView, Version
from portwright.pipeline import BoundPort, FlowError, Packet, Verdict

from .functions import (
    EgressCommit,
    EgressFilter,
    IngressCommit,
    IngressFilter,
    Policies,
    PolicyLookup,
    PolicySummary,
)
from .objects import FirewallGroup, FirewallPolicy, FirewallRule, GroupAnswer, GroupQuery
from .pages import BrokenPolicy, Entry, pages_of
from .verdicts import UNANSWERED, group_of, is_unanswered, judge


class FirewallGroups(Feature):
    """Firewall groups, policies and rules: a second filter beside the security groups."""

    name = "fwaas_v2"
    kinds = (FirewallGroup, FirewallPolicy, FirewallRule, GroupQuery, GroupAnswer)
    item_kinds = (FirewallPolicy,)
    functions = (PolicyLookup, EgressFilter, EgressCommit, IngressFilter, IngressCommit)
    on_by_default = True
    neutron = "portwright.features.fwaas.neutron:FirewallAdapter"

    def port_data(self, port: BoundPort, state: StateView) -> Policies | None:
        if is_unanswered(port.id, state):
            state.warn(f"{UNANSWERED}, so only implicit traffic passes")
            return Policies()
        try:
            if (group := group_of(port.id, state)) is None:
                return None
            summaries = {side: _summary(group, id_, state) for side, id_ in group.policies.items()}
        except BrokenPolicy as error:
            raise FlowError(str(error)) from None
        if not group.admin_state_up:
            state.warn(f"firewall group {group.id} is down, so only implicit traffic passes")
            return Policies()
        return Policies(**{str(side): summary for side, summary in summaries.items()})

    def items(self, value: FirewallPolicy, state: StateView) -> Iterator[Entry | Version]:
        names, fragmentable = [], set[tuple[int, int]]()
        try:
            for page in pages_of(value, partial(state.get, FirewallRule)):
                names.append(page.name)
                fragmentable.update(page.fragmentable())
                yield from page.entries()
        except BrokenPolicy as error:
            state.warn(str(error))
            yield Version(str(error), empty=True)
        else:
            yield Version(PolicySummary(tuple(names), frozenset(fragmentable)))

    def explain(self, port: BoundPort, packet: Packet, state: StateView) -> Verdict | None:
        return judge(port.id, packet, state)

    def status(self, state: StateView) -> Iterator[str]:
        counts = [len(state.all(kind)) for kind in (FirewallGroup, FirewallPolicy, FirewallRule)]
        if any(counts):
            yield "firewall groups: {}, policies: {}, rules: {}".format(*counts)
        for group in state.all(FirewallGroup):
            versions = (state.version(FirewallPolicy, id_) for id_ in group.policies.values())
            if cause := group.fault or next((v for v in versions if isinstance(v, str)), None):
                yield f"firewall group {group.id} is in ERROR, and its ports are closed: {cause}"


def _summary(group: FirewallGroup, policy_id: str, state: StateView) -> PolicySummary:
    """A policy's version is its summary, or else the reason why it is broken."""
    version = state.version(FirewallPolicy, policy_id)
    if isinstance(version, str):
        raise BrokenPolicy(f"firewall group {group.id} cannot be enforced: {version}")
    if not isinstance(version, PolicySummary):
        state.warn(f"firewall policy {policy_id} is not in the switch yet, so it allows nothing")
        return PolicySummary()
    return version
