"""The feature: it gives each port its hops, and reports the chains that cannot work."""

from collections.abc import Iterator

from portwright.feature import Feature, StateView, SwitchPort
from portwright.pipeline import BoundPort

from . import chains, flow_rules
from .flow_rules import FlowRule
from .functions import Steering, StockLabels, UnknownAppliances
from .hops import Hops, arrange
from .objects import FlowClassifier, PortChain, PortPair, PortPairGroup


class ServiceChains(Feature):
    """Port pairs, port pair groups, flow classifiers and port chains.

    A chain that cannot work drops the packets that it classifies, so that none skips an appliance.
    Its ports' other traffic goes on.
    """

    name = "sfc"
    kinds = (PortPair, PortPairGroup, FlowClassifier, PortChain, FlowRule)
    functions = (Steering, UnknownAppliances, StockLabels)
    on_by_default = True
    neutron = "portwright_sfc.neutron:SfcAdapter"

    def port_data(self, port: BoundPort, state: StateView) -> Hops | None:
        found = *chains.hops_of(port.port, state), *flow_rules.hops_of(port.port, state)
        hops, labels = arrange(found, state.warn), flow_rules.labels_of(port.port, state)
        if not (hops or labels):
            return None
        passes_on = any(hop.arrived_at is not None for hop in hops)
        if passes_on and port.policy.secured and not port.port.allowed_address_pairs:
            state.warn(
                "its port security drops the packets that it passes on in a port chain; "
                "turn port security off, or add the senders as allowed address pairs"
            )
        return Hops(hops, labels)

    def resources(self, value: object, state: StateView) -> tuple[SwitchPort, ...]:
        """A chain needs none. This hook is where an object gets its warnings."""
        if isinstance(value, PortChain):
            for fault in chains.faults_of(value, state):
                state.warn(fault)
        return ()

    def status(self, state: StateView) -> Iterator[str]:
        # The problems of a chain from a file are its warnings, which `status` shows already.
        problems: dict[str, list[str]] = {chain.id: [] for chain in state.all(PortChain)}
        for rule in state.all(FlowRule):
            problems.setdefault(rule.chain, []).extend(rule.problems)
        if problems:
            yield f"port chains: {len(problems)}"
        for id_, found in problems.items():
            yield from (f"port chain {id_} {problem}" for problem in dict.fromkeys(found))
