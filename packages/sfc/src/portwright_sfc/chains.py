"""Works out a port's hops from port chains, as state files give them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from portwright.feature import StateView
from portwright.model import Network, Port, StateObject, key_of

from .hops import Appliance, Hop
from .objects import FlowClassifier, PortChain, PortPair, PortPairGroup
from .traffic import Traffic

_Object = TypeVar("_Object", bound=StateObject)


class _Broken(Exception):
    """A chain cannot carry packets, for the reason in the message."""


class _Member(NamedTuple):
    """A port pair with its ports, named for the direction in which packets pass it."""

    pair: PortPair
    entry: Port
    exit: Port


class _Stage(NamedTuple):
    """A port pair group with its members."""

    group: PortPairGroup
    members: list[_Member]


def hops_of(port: Port, state: StateView) -> Iterator[Hop]:
    for classifier in state.referring_to(key_of(port), FlowClassifier):
        for chain in state.referring_to(key_of(classifier), PortChain):
            for reverse in _directions(chain):
                if classifier.fault is None and _ends(classifier, reverse)[0] == port.id:
                    yield _first_hop(chain, classifier, reverse, state)
    for pair in state.referring_to(key_of(port), PortPair):
        for group in state.referring_to(key_of(pair), PortPairGroup):
            for chain in state.referring_to(key_of(group), PortChain):
                for reverse in _directions(chain):
                    if (pair.ingress if reverse else pair.egress) == port.id:
                        yield from _later_hops(chain, pair, reverse, state)


def faults_of(chain: PortChain, state: StateView) -> Iterator[str]:
    """What keeps the chain, or one of its classifiers, from working."""
    try:
        _stages(chain, False, state)
    except _Broken as error:
        yield f"drops its packets: {error}"
        return
    for id_ in chain.flow_classifiers:
        try:
            classifier = _get(state, FlowClassifier, id_)
        except _Broken as error:
            yield f"leaves a classifier out: {error}"
            continue
        if fault := _first_hop(chain, classifier, False, state).fault:
            yield f"drops the packets of flow classifier {id_}: {fault}"


def _first_hop(
    chain: PortChain, classifier: FlowClassifier, reverse: bool, state: StateView
) -> Hop:
    traffic = _traffic(classifier, reverse, state)
    try:
        _check_ends(chain, classifier, state)
        first = _stages(chain, reverse, state)[0]
    except _Broken as error:
        return Hop(chain.id, reverse, traffic, fault=str(error))
    return Hop(chain.id, reverse, traffic, _appliances(first, state), _by_connection(first))


def _later_hops(chain: PortChain, pair: PortPair, reverse: bool, state: StateView) -> Iterator[Hop]:
    try:
        stages = _stages(chain, reverse, state)
    except _Broken:
        return  # No packet enters the chain.
    places = ((n, member) for n, stage in enumerate(stages) for member in stage.members)
    if (place := next(((n, m) for n, m in places if m.pair.id == pair.id), None)) is None:
        return  # Its weight is 0.
    index, member = place
    following = stages[index + 1] if index + 1 < len(stages) else None
    appliances = () if following is None else _appliances(following, state)
    for id_ in chain.flow_classifiers:
        if (classifier := state.get(FlowClassifier, id_)) is None or classifier.fault is not None:
            continue
        receiver = _port(_ends(classifier, reverse)[1], state)
        yield Hop(
            chain.id,
            reverse,
            _traffic(classifier, reverse, state),
            appliances,
            following is None or _by_connection(following),
            arrived_at=member.entry.mac_address,
            receiver_mac=(
                receiver.mac_address
                if receiver and receiver.network_id == member.exit.network_id
                else None
            ),
        )


def _stages(chain: PortChain, reverse: bool, state: StateView) -> list[_Stage]:
    """Raises `_Broken` unless a packet can pass from each group to the next."""
    if chain.fault is not None:
        raise _Broken(chain.fault)
    stages = [_stage(_get(state, PortPairGroup, id_), state) for id_ in chain.port_pair_groups]
    members = (member for stage in stages for member in stage.members)
    uses = Counter(id_ for member in members for id_ in {member.entry.id, member.exit.id})
    if twice := [id_ for id_, count in uses.items() if count > 1]:
        raise _Broken(f"port {min(twice)} is in the chain twice")
    for before, after in pairwise(stages):
        _check_one_network([m.exit for m in before.members] + [m.entry for m in after.members])
    if not reverse:
        return stages
    return [
        _Stage(group, [_Member(pair, exit_, entry) for pair, entry, exit_ in members])
        for group, members in reversed(stages)
    ]


def _stage(group: PortPairGroup, state: StateView) -> _Stage:
    pairs = (_get(state, PortPair, id_) for id_ in group.port_pairs)
    members = [
        _Member(pair, _get(state, Port, pair.ingress), _get(state, Port, pair.egress))
        for pair in pairs
        if pair.service_function_parameters.weight
    ]
    if not members:
        raise _Broken(f"port pair group {group.id} has no port pair with a weight above 0")
    return _Stage(group, members)


def _check_ends(chain: PortChain, classifier: FlowClassifier, state: StateView) -> None:
    stages = _stages(chain, False, state)
    starts = [(classifier.logical_source_port, [member.entry for member in stages[0].members])]
    if chain.chain_parameters.symmetric:
        if classifier.logical_destination_port is None:
            raise _Broken("a symmetric chain needs a logical_destination_port")
        starts.append((classifier.logical_destination_port, [m.exit for m in stages[-1].members]))
    inside = {port.id for stage in stages for m in stage.members for port in (m.entry, m.exit)}
    for id_, entries in starts:
        if id_ in inside:
            raise _Broken(f"port {id_} is both an end of the chain and in one of its port pairs")
        _check_one_network([_get(state, Port, id_), *entries])


def _check_one_network(ports: Sequence[Port]) -> None:
    for one, other in pairwise(ports):
        if one.network_id != other.network_id:
            raise _Broken(f"ports {one.id} and {other.id} must be on one network")


def _appliances(stage: _Stage, state: StateView) -> tuple[Appliance, ...]:
    def is_here(port: Port) -> bool:
        network = state.get(Network, port.network_id)
        stays = network is not None and network.network_type == "local"
        return stays or (port.host_id is not None and state.is_local(port))

    return tuple(
        Appliance(
            f"port {entry.id}",
            entry.mac_address,
            exit_.mac_address,
            pair.service_function_parameters.weight,
            is_here(entry),
        )
        for pair, entry, exit_ in stage.members
    )


def _by_connection(stage: _Stage) -> bool:
    return not stage.group.port_pair_group_parameters.lb_fields


def _traffic(classifier: FlowClassifier, reverse: bool, state: StateView) -> Traffic:
    traffic = Traffic.of(classifier, *(_port(id_, state) for id_ in _ends(classifier, False)))
    return traffic.replies() if reverse else traffic


def _directions(chain: PortChain) -> tuple[bool, ...]:
    return (False, True) if chain.chain_parameters.symmetric else (False,)


def _ends(classifier: FlowClassifier, reverse: bool) -> tuple[str | None, str | None]:
    """The ids of the sender and the receiver."""
    source, destination = classifier.logical_source_port, classifier.logical_destination_port
    return (destination, source) if reverse else (source, destination)


def _port(id_: str | None, state: StateView) -> Port | None:
    return None if id_ is None else state.get(Port, id_)


def _get(state: StateView, kind: type[_Object], id_: str) -> _Object:
    if (value := state.get(kind, id_)) is None:
        raise _Broken(f"{kind.noun} {id_} does not exist")
    if value.fault is not None:
        raise _Broken(f"{kind.noun} {id_} is invalid: {value.fault}")
    return value
