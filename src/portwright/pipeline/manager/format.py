"""Flows in words, with names where the switch has numbers."""

from collections.abc import Hashable, Sequence

from portwright.openflow import format_term
from portwright.openflow.actions import CLEAR_IN_PORT
from portwright.pipeline.actions import (
    Call,
    Commit,
    Copy,
    Fan,
    Fork,
    Goto,
    Learn,
    Limit,
    Move,
    Place,
    Pop,
    Push,
    Redirect,
    Reflect,
    SendToAgent,
    Set,
    Spread,
    Track,
    View,
)
from portwright.pipeline.tables import Register, Term
from portwright.policy import Remote, RuleSet


def describe_match(match: Sequence[Term]) -> str:
    narrowing = (term for term in match if isinstance(term[0], Register) or term[2])
    return ", ".join(map(_term, narrowing)) or "any"


def describe_actions(actions: Sequence[object]) -> str:
    return ", ".join(map(describe_action, actions)) or "nothing"


def describe_action(action: object) -> str:
    match action:
        case Goto(table):
            return f"goto {table}"
        case Call(table, view):
            return f"call {table}" + (" on the first packet" if view is View.ORIGINAL else "")
        case Set(place, value):
            mask = (1 << place.bits) - 1
            return f"set {_term((place, value, mask))}"
        case Move(source, target):
            return f"copy {source.name} to {target.name}"
        case Push(place) | Pop(place):
            return f"{type(action).__name__.lower()} {place.name}"
        case Track(table):
            return f"track, goto {table}"
        case Commit(mark):
            return f"commit with mark {mark:#x}"
        case Limit(rate, _, packets):
            return f"limit to {rate} {'packets' if packets else 'kbit'}/s"
        case Spread(branches) | Fan(branches):
            each = " | ".join(map(describe_actions, branches))
            return f"{'one' if isinstance(action, Spread) else 'each'} of ({each})"
        case Fork(actions):
            return f"fork ({describe_actions(actions)})"
        case Redirect(port_id) | Copy(port_id):
            return f"{type(action).__name__.lower()} to {port_id}"
        case Reflect():
            return "reflect to the sender"
        case Learn(table, terms, load):
            return f"learn into {table} ({_pairs(terms)}: set {_pairs(load)})"
        case SendToAgent(topic, rate):
            return f"send {topic or 'it'} to the agent, {rate}/s at most"
    return "forget in_port" if action == CLEAR_IN_PORT else str(action)


def _term(term: Term) -> str:
    place, value, mask = term
    if isinstance(place, Register):
        return f"{place.name}={_name(value)}"
    return format_term((place, value, mask)) if isinstance(value, int) else f"{place.name}={value}"


def _name(value: Hashable) -> str:
    if isinstance(value, RuleSet):
        remote = f"/{value.remote.id}" if value.remote else ""
        return f"{value.group}/{value.action}{remote}"
    if isinstance(value, Remote):
        return value.id
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return "none" if value is None else str(value)


def _pairs(pairs: Sequence[tuple[Place, Place | int]]) -> str:
    return ", ".join(
        f"{place.name}={source if isinstance(source, int) else source.name}"
        for place, source in pairs
    )
