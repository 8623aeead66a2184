"""Matches in words, with names where the switch has numbers."""

from collections.abc import Hashable, Sequence

from portwright.openflow import format_term
from portwright.pipeline.tables import Register, Term
from portwright.policy import Remote, RuleSet


def describe_match(match: Sequence[Term]) -> str:
    narrowing = (term for term in match if isinstance(term[0], Register) or term[2])
    return ", ".join(map(describe_term, narrowing)) or "any"


def describe_term(term: Term) -> str:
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
