"""Makes a state that stands on its own from whatever part of a cloud was given."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from portwright.model import (
    NOUNS,
    AddressGroup,
    Change,
    FixedIp,
    InvalidState,
    Network,
    Port,
    Problem,
    SecurityGroup,
    State,
    StateObject,
    check_change,
    key_of,
)
from portwright.model.kinds import CORE
from portwright.policy import format_mac

from .collecting import Collection, in_order
from .entries import read_entries
from .naming import with_names_as_ids

_NAMED = 20


class Options(Struct, frozen=True):
    """As the options of `portwright import`."""

    group: str | None = None
    host: str | None = None
    names: bool = False
    sample_ports: bool = False
    wide_icmp: bool = False


class Imported(Struct, frozen=True):
    """The state that an import made, and its warnings."""

    objects: tuple[StateObject, ...]
    warnings: list[str]


def import_state(sources: Iterable[tuple[str, bytes]], options: Options) -> Imported:
    """Reads (name, content) pairs as one. Raises `InvalidState`."""
    found = Collection(options.group, wide_icmp=options.wide_icmp)
    for name, data in sources:
        for entry in read_entries(name, data):
            found.add(entry)
    for group in found.loose:
        _join_rules(found, group)
    state = State(value for objects in found.objects.values() for value in objects.values())
    if not any(state):
        raise InvalidState([Problem("the input holds no objects")])
    warnings = found.warnings
    _place_ports(state, options.host, warnings)
    _close_references(state, warnings)
    if options.names:
        state = State(with_names_as_ids(state))
    if options.sample_ports:
        _add_sample_ports(state)
    if problems := check_change(State(), Change(tuple(state))):
        raise InvalidState(problems)
    return Imported(tuple(state), warnings)


def _join_rules(found: Collection, id_: str) -> None:
    """A group that was shown whole is exact, so rules from elsewhere add nothing to it."""
    groups, loose = found.objects["security_groups"], found.loose[id_]
    if id_ in groups:
        known = {rule.id for rule in groups[id_].rules}
        if extra := [rule.id for rule in loose if rule.id not in known]:
            cause = "are left out, as the group itself does not have them"
            found.warnings.append(f"rules {_some(extra)} of group {id_} {cause}")
        return
    # Of two readings of one rule, one without a caveat stands.
    chosen: dict[object, Any] = {}
    for rule in sorted(loose, key=lambda rule: loose[rule] is not None):
        if chosen.setdefault(rule.id or rule, rule) != rule and loose[rule] is None:
            cause = f"rule {rule.id} appears twice in the input, and the two differ"
            raise InvalidState([Problem(cause, "security_groups", id_)])
    groups[id_] = SecurityGroup(id_, rules=in_order(chosen.values()))
    caveats: dict[str | None, list[str | None]] = defaultdict(list)
    for rule in groups[id_].rules:
        caveats[loose[rule]].append(rule.id)
    exact = f"`openstack security group show {id_} -f json` is exact"
    found.warnings += [
        f"in group {id_}, rules {_some(ids)} {caveat}; {exact}"
        for caveat, ids in caveats.items()
        if caveat is not None
    ]
    found.warnings.append(f"only the rules of group {id_} were given; it is taken to be stateful")


def _some(ids: list[str | None]) -> str:
    more = f" and {len(ids) - _NAMED:,} more" if len(ids) > _NAMED else ""
    return ", ".join(id_ or "without an id" for id_ in ids[:_NAMED]) + more


def _place_ports(state: State, host: str | None, warnings: list[str]) -> None:
    if host is not None and all(port.host_id != host for port in state.ports.values()):
        hosts = sorted({port.host_id for port in state.ports.values() if port.host_id})
        cause = f"no port is bound to host '{host}'; the hosts are: {', '.join(hosts) or 'none'}"
        raise InvalidState([Problem(cause)])
    placed = []
    for port in state.ports.values():
        if host not in (None, port.host_id):
            placed.append(replace(port, host_id=port.host_id or "(unbound)"))
            continue
        if port.vnic_type != "normal":
            warnings.append(f"port {port.id} has vnic_type {port.vnic_type}, and becomes normal")
        placed.append(replace(port, host_id=None, vnic_type="normal"))
    state.apply(Change(tuple(placed)))


def _close_references(state: State, warnings: list[str]) -> None:
    """An empty group matches nothing and allows nothing, so a stand-in only ever narrows."""
    for value in list(state):
        for (kind, id_), field in value.references().items():
            if state.get((kind, id_)) is not None:
                continue
            stand_in: StateObject
            if kind not in CORE:
                outcome, stand_in = "it is left out", replace(value, **{field: None})
            elif kind == "networks":
                outcome, stand_in = "a local network stands in", Network(id_)
            elif kind == "address_groups":
                outcome, stand_in = "an empty one stands in", AddressGroup(id_)
            else:
                stand_in = SecurityGroup(id_, stateful=_is_stateful(state, value))
                outcome = "one with no rules stands in"
            state.apply(Change((stand_in,)))
            user = f"{NOUNS[key_of(value)[0]]} {value.id}"
            missing = f"{NOUNS[kind]} {id_} as {field.rpartition('.')[2]}"
            warnings.append(f"{user} names {missing}, which was not given; {outcome}")


def _is_stateful(state: State, user: StateObject) -> bool:
    """A port's groups must all be of one kind."""
    ids = user.security_groups if isinstance(user, Port) else (user.id,)
    return all(state.security_groups[id_].stateful for id_ in ids if id_ in state.security_groups)


def _add_sample_ports(state: State) -> None:
    """One for each group that no local port has, with addresses that are kept for tests."""
    used = {g for port in state.ports.values() if not port.host_id for g in port.security_groups}
    network = Network(_free_id("sample", state.networks))
    for number, group in enumerate(sorted(state.security_groups.keys() - used), start=1):
        port = Port(
            _free_id(f"sample-{group}"[:240], state.ports),
            network.id,
            format_mac(0x02_70_77_10_00_00 + number),
            fixed_ips=(
                FixedIp(f"198.19.{number // 250}.{number % 250}"),
                FixedIp(f"2001:db8:5a::{number:x}"),
            ),
            security_groups=(group,),
        )
        state.apply(Change((network, port)))


def _free_id(wanted: str, taken: dict[str, Any]) -> str:
    return next(id_ for n in count(1) if (id_ := wanted + (f"-{n}" if n > 1 else "")) not in taken)
