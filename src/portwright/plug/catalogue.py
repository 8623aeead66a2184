"""Which parts are installed, which fit together, and which this machine can run."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any

from msgspec import Struct

from portwright.registry import Registry, Unavailable

from .composition import why_unfit
from .machine import Machine
from .parts import TRANSPORTS, VIF_EDGES, VNIC_EDGES

_REGISTRIES: dict[str, Registry[Any]] = {
    "vif_edge": VIF_EDGES,
    "transport": TRANSPORTS,
    "vnic_edge": VNIC_EDGES,
}


class PartStatus(Struct, frozen=True):
    """One installed part, as `portwright parts` lists it.

    `lacks` is None if the machine can run the part.
    """

    kind: str
    name: str
    summary: str
    lacks: str | None


class Combination(Struct, frozen=True):
    """Three parts that fit, whether they can filter, and whether this machine can run them."""

    vif_edge: str
    transport: str
    vnic_edge: str
    filters: bool
    runs: bool


def survey(machine: Machine) -> list[PartStatus]:
    return [
        _status(kind, name, machine)
        for kind, registry in _REGISTRIES.items()
        for name in registry.names()
    ]


def combinations(machine: Machine) -> list[Combination]:
    """Every three parts that fit."""
    lacking = {(part.kind, part.name) for part in survey(machine) if part.lacks}
    found = []
    for edge, transport, vnic in product(*map(_loadable, _REGISTRIES.values())):
        names = edge[0], transport[0], vnic[0]
        if not why_unfit(names, edge[1], transport[1], vnic[1]):
            runs = lacking.isdisjoint(zip(_REGISTRIES, names, strict=True))
            found.append(Combination(*names, bool(edge[1].filters), runs))
    return found


def _status(kind: str, name: str, machine: Machine) -> PartStatus:
    try:
        part = _REGISTRIES[kind].load(name)
    except Unavailable as error:
        return PartStatus(kind, name, "", str(error))
    summary = (part.__doc__ or "").strip().partition("\n")[0]
    try:
        lacks = part().lacks(machine)
    except Exception as error:  # One faulty part must not hide the others.
        lacks = f"it fails: {error!r}"
    return PartStatus(kind, name, summary, str(lacks) if lacks else None)


def _loadable(registry: Registry[Any]) -> Iterator[tuple[str, Any]]:
    for name in registry.names():
        with suppress(Unavailable):
            yield name, registry.load(name)
