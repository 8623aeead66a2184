"""The contracts of the three kinds of part.

A part describes: it returns endpoints and steps, and may read sysfs, but only steps change the
host. Parts hold no state, and are made without arguments.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from portwright.registry import Registry, Unavailable

from .endpoints import Endpoint
from .machine import Machine
from .transaction import Step
from .vif import Vif


class Part(ABC):  # noqa: B024
    """The base of VIF edges, transports and VNIC edges.

    The first line of a part's docstring is its description in `portwright parts`.
    """

    def lacks(self, machine: Machine) -> str | None:
        """What the machine lacks to run this part, if anything."""
        return None


class VifEdge(Part):
    """Joins the host's end of a transport to a network. Entry points: `portwright.vif_edges`.

    `filters` promises that every packet passes the port's security groups. The last argument of
    each method is an endpoint of a class in `takes`.
    """

    takes: ClassVar[tuple[type[Endpoint], ...]]
    filters: ClassVar[bool] = False

    def place(self, vif: Vif, end: Any) -> Endpoint:
        """The endpoint, with what a hypervisor must know of where it hangs."""
        placed: Endpoint = end
        return placed

    def prepare(self, vif: Vif, end: Any) -> Iterable[Step]:
        """The steps before the transport's."""
        return ()

    def attach(self, vif: Vif, end: Any) -> Iterable[Step]:
        """The steps after the transport's. An end that the hypervisor makes is not there yet."""
        return ()


class Transport(Part):
    """Carries packets between its two ends. Entry points: `portwright.transports`.

    `models` are the only NIC models that can use it; None stands for any.
    """

    host_end: ClassVar[type[Endpoint]]
    guest_end: ClassVar[type[Endpoint]]
    models: ClassVar[tuple[str, ...] | None] = None

    @abstractmethod
    def offer_host(self, vif: Vif) -> Endpoint:
        """The end for the VIF edge."""

    def offer_guest(self, vif: Vif, end: Any) -> Endpoint:
        """The end for the VNIC edge, given the host's end as it was placed."""
        same: Endpoint = end
        return same

    def make(self, vif: Vif, end: Any) -> Iterable[Step]:
        """The steps that bring both ends into being, unless someone else is their `maker`."""
        return ()


@dataclass(frozen=True)
class GuestConfig:
    """What to tell the hypervisor: as text, and for a command line also word by word.

    `files` are to be opened for reading and writing, under these descriptors, before it starts.
    """

    text: str
    arguments: tuple[str, ...] = ()
    files: Mapping[int, str] = field(default_factory=dict)


class VnicEdge(Part):
    """Presents the guest's end of a transport. Entry points: `portwright.vnic_edges`."""

    takes: ClassVar[tuple[type[Endpoint], ...]]

    def makes(self, end: Any) -> bool:
        """Whether the hypervisor makes this end itself when the guest starts."""
        return False

    def hand_over(self, vif: Vif, end: Any) -> Iterable[Step]:
        """The last steps."""
        return ()

    @abstractmethod
    def render(self, vif: Vif, end: Any) -> GuestConfig:
        """The hypervisor's configuration. Raises Misfit for options that it cannot meet."""


P = TypeVar("P", bound=Part)


class _Parts(Registry[P]):
    """The installed parts of one kind. One that does not say what it fits counts as missing."""

    def load(self, name: str) -> type[P]:
        part = super().load(name)
        for attribute in ("host_end", "guest_end") if issubclass(part, Transport) else ("takes",):
            value = getattr(part, attribute, None)
            ends = value if attribute == "takes" else (value,)
            if not (isinstance(ends, tuple | list | set | frozenset) and all(map(_is_end, ends))):
                raise Unavailable(f"the part '{name}' has no endpoint classes in `{attribute}`")
        return part


def _is_end(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Endpoint)


VIF_EDGES = _Parts("portwright.vif_edges", VifEdge, "VIF edge")
TRANSPORTS = _Parts("portwright.transports", Transport, "transport")  # type: ignore[type-abstract]
VNIC_EDGES = _Parts("portwright.vnic_edges", VnicEdge, "VNIC edge")  # type: ignore[type-abstract]
