"""Finds what breaks no rule and still cannot be meant: contention, and packets sent to no port."""

from collections.abc import Iterator
from itertools import combinations
from typing import Literal

from msgspec import Struct

from portwright.pipeline.actions import Copy, Redirect
from portwright.pipeline.function import Function
from portwright.pipeline.tables import Flow, Register, Slot
from portwright.policy import Clause, Member

from .action_types import flattened, type_of
from .format import describe_match
from .manager import Manager
from .paths import Path, PathFinder


class Contention(Struct, frozen=True):
    """Two functions that want different things for one packet.

    The order is `declared` if slots, declarations or the operator have chosen who wins.
    """

    kind: Literal["write", "consume"]
    first: str
    second: str
    declared: bool
    detail: str


class Undeliverable(Struct, frozen=True):
    """A port to which a function copies or redirects packets, and which cannot get them."""

    function: str
    port: str
    detail: str


def find_contention(manager: Manager) -> list[Contention]:
    """Looks for packets that both of two functions act on, in the flows for the present state."""
    order = manager.order
    finder = PathFinder(manager.layout, _flows(manager))
    writes = {f.name: finder.may_write(f.name) for f in order.functions}
    # A filter's drops are its job.
    takers = {f.name for f in order.functions if f.slot is not Slot.FILTER}
    takers = set(filter(finder.may_take, takers))
    found = []
    for first, second in combinations(order.functions, 2):
        if first.direction != second.direction:
            continue
        names = first.name, second.name
        declared = order.is_declared(first, second)
        same_role = order.positions[first.name].role is order.positions[second.name].role
        if not declared and same_role and writes[first.name] & writes[second.name]:
            for field in _both_write(finder, first, second):
                detail = f"both write {field}, and {second.name} wins only by its name"
                found.append(Contention("write", *names, False, detail))
        if first.name in takers and (taken := _consumes(finder, first, second)):
            found.append(Contention("consume", *names, declared, taken))
    return found


def find_undeliverable(manager: Manager) -> list[Undeliverable]:
    """With no port at all, as when only the settings are checked, nothing can be said."""
    found: dict[tuple[str, str], Undeliverable] = {}
    for flow in _flows(manager) if manager.ports else ():
        for action in flattened(flow.actions):
            if isinstance(action, Copy | Redirect) and (why := _why_not(action, manager)):
                key = flow.table.owner, action.port_id
                detail = f"{flow.table} cannot {type_of(action).text(action)}: {why}"
                found.setdefault(key, Undeliverable(*key, detail))
    return list(found.values())


def _why_not(action: Copy | Redirect, manager: Manager) -> str | None:
    plugged = manager.ports.get(action.port_id)
    if plugged is None:
        return "no such port is up on this host"
    if isinstance(action, Copy) and plugged.port.policy.secured:
        return "that port has port security on"
    return None


def _flows(manager: Manager) -> Iterator[Flow]:
    """Rules and members are left out: they are many, and only decide a filter's verdict."""
    named = manager.compiler.named_flows(lambda owner: not isinstance(owner, Clause | Member))
    return (each.flow for each in named)


def _both_write(finder: PathFinder, first: Function, second: Function) -> list[str]:
    fields: set[str] = set()
    for ours in finder.through(first.name):
        if ours.changes and not ours.taken:
            written = {field.name for field, _ in ours.changes}
            for theirs in finder.through(second.name, ours):
                both = {field.name for field, _ in theirs.changes} & written - fields
                if both and not finder.is_hidden(theirs):
                    fields |= both
    return sorted(fields)


def _consumes(finder: PathFinder, first: Function, second: Function) -> str | None:
    # Forwarding matches every packet, so only a neighbour there that would take it too has lost.
    must_take = second.slot is Slot.FORWARDING
    if must_take and (first.slot is not second.slot or not finder.may_take(second.name)):
        return None
    for ours in finder.through(first.name):
        if not ours.taken:
            continue
        # The second function would have seen the packets as they were before the first took them.
        taker, packets = ours.hits[-1]
        for theirs in finder.through(second.name, ours._replace(packets=packets)):
            missed = _acting_flow(theirs, len(ours.hits))
            if missed and (theirs.taken or not must_take) and not finder.is_hidden(theirs):
                return (
                    f"{taker.table} {ours.taken} packets ({describe_match(taker.match)}) "
                    f"that {missed.table} matches ({describe_match(missed.match)})"
                )
    return None


def _acting_flow(path: Path, start: int) -> Flow | None:
    """A flow of the path that does more than choose the function's next table."""
    flows = [flow for flow, _ in path.hits[start:]]
    for flow in flows:
        for action in flattened(flow.actions):
            kind = type_of(action)
            rewrites = any(not isinstance(place, Register) for place in kind.writes(action))
            if flow.priority and (kind.watches or kind.stops or kind.takes(action) or rewrites):
                return flow
    return flows[-1] if flows and flows[-1].priority else None
