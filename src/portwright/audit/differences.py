"""What a change does to the traffic that each port may pass."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any

from msgspec import Struct

from portwright.model import DIRECTIONS, Port
from portwright.policy import (
    Filtering,
    PolicyIndex,
    PortPolicy,
    Prefix,
    format_mac,
)

from .traffic import Policies, TooIntricate, alike, difference, open_policy
from .words import address_owners, describe_traffic

_FILTERING = {
    Filtering.STATEFUL: "is stateful",
    Filtering.STATELESS: "is stateless, so replies need rules of their own",
    Filtering.DENIES_ONLY: "has no port security, and only `apply_to` groups filter it",
    Filtering.NONE: "is not filtered at all",
}


class PortChange(Struct, frozen=True):
    """What a change means for one port's traffic.

    `gains` and `losses` are the first packets that it would newly pass, and no longer.
    """

    port: str
    gains: list[str]
    losses: list[str]
    notes: list[str]


def port_changes(
    before: PolicyIndex,
    after: PolicyIndex,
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
        found = (side.policy_index.state.ports.get(id_) for side in sides)
        ports = [port if port and is_local(port) else None for port in found]
        old, new = (
            None if id_ in ids else open_policy(side.policy_index, port)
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
