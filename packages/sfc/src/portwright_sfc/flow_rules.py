"""Flow rules: the form in which the networking-sfc plugin tells a host of its part in a chain.

The plugin never sends the chain itself. A rule says what to do with the packets that one port
sends, so it is already close to a hop.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from portwright.feature import StateView
from portwright.model import Key, Object, Port, key_of, parse_leniently

from .hops import Appliance, Hop
from .objects import FlowClassifier
from .traffic import Traffic

_LARGEST_LABEL = (1 << 20) - 1


class FlowRule(Object, frozen=True):
    """One node of a chain's path, at one local port. It is stored, so it outlasts a restart."""

    section = "sfc_flow_rules"
    noun = "flow rule"
    in_files = False

    node: str
    chain: str
    reverse: bool
    # The port that sends the packets, and on an appliance the one that got them, with its MAC.
    exit_port: str
    entry_port: str | None = None
    arrived_at: str | None = None
    # The MPLS label with which a stock host sends the chain's packets to `entry_port`.
    label: int | None = None
    classifiers: tuple[FlowClassifier, ...] = ()
    appliances: tuple[Appliance, ...] = ()
    # At the chain's end, the MACs of the logical destinations on this network, by port id.
    receivers: dict[str, str] | None = None
    # Why the rule cannot be followed. Its packets are then dropped.
    refusal: str | None = None

    @property
    def problems(self) -> list[str]:
        dropped = [f"drops its packets: {cause}" for cause in (self.fault, self.refusal) if cause]
        return dropped + [
            f"leaves a classifier out: {c.fault}" for c in self.classifiers if c.fault
        ]

    def references(self) -> Mapping[Key, str]:
        ports = {self.entry_port: "entry_port", self.exit_port: "exit_port"}
        return {(Port.section, id_): field for id_, field in ports.items() if id_}


def rule_id(raw: Mapping[str, Any]) -> str:
    return f"{raw['id']}:{ports_of(raw)[1]}"


def ports_of(raw: Mapping[str, Any]) -> tuple[str | None, str]:
    """The entry and the exit port. A reverse path passes a port pair from egress to ingress."""
    if raw["node_type"] != "sf_node":
        return None, raw["egress"]
    return (raw["ingress"], raw["egress"]) if raw["fwd_path"] else (raw["egress"], raw["ingress"])


def read_rule(raw: Mapping[str, Any], local_ip: str | None) -> FlowRule:
    """Translates one of the plugin's rules. `local_ip` is this host's tunnel address."""
    entry_port, exit_port = ports_of(raw)
    # The plugin's `mac_address` is that of a pair's egress port.
    entry_mac, exit_mac = "in_mac_address", "mac_address"
    if not raw["fwd_path"]:
        entry_mac, exit_mac = exit_mac, entry_mac
    next_hops = raw.get("next_hops") or ()
    appliances = tuple(
        Appliance(
            f"the appliance at {hop[entry_mac]}",
            hop[entry_mac],
            hop[exit_mac],
            here=hop["local_endpoint"] == local_ip,
            vtep=hop["local_endpoint"],
        )
        for hop in next_hops
        if hop[entry_mac] and hop[exit_mac]
    )
    refusal = _unsupported(raw)
    if refusal is None and raw["next_group_id"] is not None and not appliances:
        refusal = "the next group has no port pair that is bound on a VXLAN network"
    # A stock host labels a packet with the path and with the index of the node that it leaves.
    label = raw["nsp"] << 8 | raw["nsi"] + 1
    labelled = entry_port and not refusal and raw["pc_corr"] == "mpls" and label <= _LARGEST_LABEL
    return FlowRule(
        rule_id(raw),
        raw["id"],
        raw["portchain_id"],
        not raw["fwd_path"],
        exit_port,
        entry_port,
        arrived_at=raw[entry_mac] if entry_port else None,
        label=label if labelled else None,
        classifiers=tuple(map(_classifier, raw["add_fcs"])),
        appliances=appliances,
        refusal=refusal,
    )


def hops_of(port: Port, state: StateView) -> Iterator[Hop]:
    for rule in state.referring_to(key_of(port), FlowRule):
        if rule.exit_port != port.id:
            continue
        for classifier in rule.classifiers:
            if classifier.fault is not None:
                state.warn(f"port chain {rule.chain} leaves a classifier out: {classifier.fault}")
                continue
            # For a reverse path, the plugin has swapped the logical ports and nothing else.
            traffic = Traffic.of(classifier)
            yield Hop(
                rule.chain,
                rule.reverse,
                traffic.replies() if rule.reverse else traffic,
                rule.appliances,
                arrived_at=rule.arrived_at,
                receiver_mac=(rule.receivers or {}).get(classifier.logical_destination_port or ""),
                fault=rule.fault or rule.refusal,
            )


def labels_of(port: Port, state: StateView) -> tuple[int, ...]:
    rules = state.referring_to(key_of(port), FlowRule)
    return tuple(sorted({r.label for r in rules if r.entry_port == port.id and r.label}))


def _classifier(raw: Mapping[str, Any]) -> FlowClassifier:
    """The plugin strips a classifier of its id."""
    classifier = parse_leniently(FlowClassifier.section, {**raw, "id": "classifier"})
    assert isinstance(classifier, FlowClassifier)
    return classifier


def _unsupported(raw: Mapping[str, Any]) -> str | None:
    nodes = raw, *(raw.get("next_hops") or ())
    if raw.get("branch_info") or raw.get("branch_point"):
        return "service graphs are not supported"
    if any(node.get("tap_enabled") for node in nodes):
        return "port pair groups with tap_enabled are not supported"
    if correlation := next(filter(None, (node.get("pp_corr") for node in nodes)), None):
        return f"port pairs with correlation={correlation} are not supported"
    if raw.get("ppg_n_tuple_mapping"):
        return "port pair groups with ppg_n_tuple_mapping are not supported"
    return None
