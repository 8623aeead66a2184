"""What a change does: to each object, and to the traffic that each port may pass."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from portwright.model import Change, Direction, Kind, Port, Rule, State, StateObject, key_of
from portwright.policy import (
    Directory,
    Filtering,
    PolicyError,
    PortPolicy,
    Prefix,
    describe_rule,
    format_mac,
    parse_prefix,
)

from .traffic import Policies, TooIntricate, difference
from .words import describe_traffic

DIRECTIONS: tuple[Direction, ...] = ("ingress", "egress")
_FILTERING = {
    Filtering.STATEFUL: "is stateful",
    Filtering.STATELESS: "is stateless, so replies need rules of their own",
    Filtering.DENIES_ONLY: "has no port security, and only `apply_to` groups filter it",
    Filtering.NONE: "is not filtered at all",
}


class ObjectChange(Struct, frozen=True):
    kind: Kind
    id: str
    action: Literal["add", "change", "remove"]
    details: list[str]


class PortChange(Struct, frozen=True):
    """`gains` and `losses` are the first packets that it would newly pass, and no longer."""

    port: str
    gains: list[str]
    losses: list[str]
    notes: list[str]


def object_changes(state: State, change: Change) -> list[ObjectChange]:
    """`state` does not have the change yet."""
    changes = []
    for new in change.put:
        if (old := state.get(key_of(new))) is None:
            changes.append(ObjectChange(*key_of(new), "add", []))
        else:
            changes.append(ObjectChange(*key_of(new), "change", list(_details(old, new))))
    return changes + [ObjectChange(*key, "remove", []) for key in change.remove]


def _details(old: StateObject, new: StateObject) -> Iterator[str]:
    for field in msgspec.structs.fields(new):
        before, after = getattr(old, field.name), getattr(new, field.name)
        name = field.encode_name
        if before == after:
            continue
        if not isinstance(after, tuple):
            yield f"{name}: {_text(before)} -> {_text(after)}"
            continue
        gone, come = Counter(before) - Counter(after), Counter(after) - Counter(before)
        for sign, entries in (("-", gone), ("+", come)):
            yield from (f"{sign} {_entry(name, entry)}" for entry in entries.elements())
        if not gone and not come:
            yield f"{name}: in another order"


def _entry(field: str, entry: object) -> str:
    if not isinstance(entry, Rule):
        return f"{field}: {_text(entry)}"
    marks = filter(None, (entry.id, entry.provider and "provider"))
    return f"{rule_in_words(entry)}{''.join(f' ({mark})' for mark in marks)}"


def rule_in_words(rule: Rule) -> str:
    family = " over IPv6" if rule.ethertype == "IPv6" and rule.protocol is not None else ""
    return f"{rule.action} {rule.direction} {describe_rule(rule)}{family}"


def _text(value: object) -> str:
    return value if isinstance(value, str) and value else msgspec.json.encode(value).decode()


def open_policy(directory: Directory, port: Port | None) -> PortPolicy | None:
    """`None` for a port that passes nothing."""
    network = directory.state.networks.get(port.network_id) if port else None
    if port is None or network is None or not (port.admin_state_up and network.admin_state_up):
        return None
    try:
        return directory.policy(port)
    except PolicyError:
        return None


def alike(policy: PortPolicy | None) -> PortPolicy | None:
    """The policy without what belongs to one port alone."""
    return policy and replace(policy, mac=0, sources=())


def address_owners(ports: Iterable[Port]) -> dict[Prefix, str]:
    """An address that several ports have is left without a name."""
    owners: dict[Prefix, set[str]] = {}
    for port in ports:
        for fixed in port.fixed_ips:
            owners.setdefault(parse_prefix(fixed.ip_address), set()).add(port.name or port.id)
    return {prefix: names.pop() for prefix, names in owners.items() if len(names) == 1}


def port_changes(
    before: Directory,
    after: Directory,
    is_local: Callable[[Port], bool],
    closed: tuple[Iterable[str], Iterable[str]] = ((), ()),
) -> list[PortChange]:
    """The local ports whose traffic changes. `closed` are those in error, before and after."""
    sides = Policies(before), Policies(after)
    owners = address_owners([*before.state.ports.values(), *after.state.ports.values()])
    shut = [set(ids) for ids in closed]
    compared: dict[Any, tuple[list[str], list[str], list[str]]] = {}
    changes = []
    for id_ in sorted(before.state.ports.keys() | after.state.ports.keys()):
        found = (side.directory.state.ports.get(id_) for side in sides)
        ports = [port if port and is_local(port) else None for port in found]
        old, new = (
            None if id_ in ids else open_policy(side.directory, port)
            for side, port, ids in zip(sides, ports, shut, strict=True)
        )
        if (key := (alike(old), alike(new))) not in compared:
            compared[key] = _compare(sides, key, owners)
        gains, losses, notes = compared[key]
        notes = [*_port_notes(ports[0], ports[1], old, new), *notes]
        if gains or losses or notes:
            changes.append(PortChange(id_, gains, losses, notes))
    return changes


def _compare(
    sides: tuple[Policies, Policies],
    policies: tuple[PortPolicy | None, PortPolicy | None],
    owners: dict[Prefix, str],
) -> tuple[list[str], list[str], list[str]]:
    gains, losses, notes = [], [], []
    pairs = list(zip(sides, policies, strict=True))
    for direction, version in product(DIRECTIONS, (4, 6)):
        old, new = (side.boxes(policy, direction, version) for side, policy in pairs)
        try:
            gained, lost = difference(old, new)
        except TooIntricate:
            notes.append(f"its IPv{version} {direction} rules change, and are too many to compare")
            continue
        names = [{s.members(r, version): r for r in s.remotes(policy)} for s, policy in pairs]
        losses += describe_traffic(lost, direction, version, names[0], owners)
        gains += describe_traffic(gained, direction, version, names[1], owners)
    return gains, losses, notes


def _port_notes(
    was: Port | None, now: Port | None, old: PortPolicy | None, new: PortPolicy | None
) -> Iterator[str]:
    if was is None or now is None:
        if was is not now:
            yield "leaves this host" if was else "is new on this host"
    elif was.network_id != now.network_id:
        yield f"moves from network {was.network_id} to {now.network_id}"
    if new is None:
        if old is not None and now is not None:
            yield "passes nothing any more"
        return
    if new.filtering is not (old.filtering if old else Filtering.STATEFUL):
        yield _FILTERING[new.filtering]
    if old is not None and old.secured and new.secured:
        for verb, ours, theirs in (("may now", new, old), ("may no longer", old, new)):
            for mac, prefix in sorted(set(ours.sources) - set(theirs.sources)):
                yield f"{verb} send from {prefix} with {format_mac(mac)}"
