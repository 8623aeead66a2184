"""The base class of everything that stands in the pipeline."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

from portwright.model import Direction, Network
from portwright.policy import Clause, GroupSummary, Member

from .events import Answer, BoundPort, PacketEvent, Record, RemotePort
from .tables import Declaration, Flow, Role, Slot

INGRESS: Direction = "ingress"
EGRESS: Direction = "egress"

_Declared = TypeVar("_Declared", bound=Declaration)


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """Subclass this for a function's section of the configuration file."""


class Function:
    """Turns state into flows, for one direction.

    Each `*_flows` method must be a pure function of its argument and the settings. The manager
    calls it when that argument appears or changes, sends the difference, and withdraws the flows
    when it goes. After a restart of the agent or the switch, it replays them.
    """

    name: ClassVar[str]
    direction: ClassVar[Direction]
    slot: ClassVar[Slot] = Slot.POSTFILTER
    # If it is not declared, the manager judges it from the function's flows.
    role: ClassVar[Role | None] = None
    # Functions of the same direction to stand before or after, if they are loaded.
    before: ClassVar[Sequence[str]] = ()
    after: ClassVar[Sequence[str]] = ()
    # Functions, or single public fields and lookups, that this one cannot work without.
    needs: ClassVar[Sequence[str | Declaration]] = ()
    # The bits of a connection's mark that this filter, and no other, may `Commit`.
    conntrack_mark: ClassVar[int] = 0
    settings_type: ClassVar[type[Settings]] = Settings

    _declarations: ClassVar[dict[str, Declaration]] = {}

    def __init_subclass__(cls) -> None:
        declared = dict(cls._declarations)
        declared.update((k, v) for k, v in vars(cls).items() if isinstance(v, Declaration))
        owner = getattr(cls, "name", cls.__name__)
        cls._declarations = {k: v.bound(owner, k) for k, v in declared.items()}
        for attribute, declaration in cls._declarations.items():
            setattr(cls, attribute, declaration)

    def __init__(self, settings: Any = None) -> None:
        self.settings = self.settings_type() if settings is None else settings

    @classmethod
    def declared(cls, kind: type[_Declared]) -> list[_Declared]:
        """The function's tables or fields of one kind, in the order of their declaration."""
        return [value for value in cls._declarations.values() if isinstance(value, kind)]

    def flows(self) -> Iterable[Flow]:
        """Flows that do not depend on the state."""
        return ()

    def network_flows(self, network: Network) -> Iterable[Flow]:
        """Flows for a network that has a bound port on this host."""
        return ()

    def port_flows(self, port: BoundPort) -> Iterable[Flow]:
        return ()

    def group_flows(self, group: GroupSummary) -> Iterable[Flow]:
        """Flows for a security group that a port of this host uses."""
        return ()

    def clause_flows(self, clause: Clause) -> Iterable[Flow]:
        """Flows for one rule of such a group. They load through the deferred queue."""
        return ()

    def member_flows(self, member: Member) -> Iterable[Flow]:
        """Flows for one address of a remote that such a rule names. They are deferred too."""
        return ()

    def item_flows(self, item: Any) -> Iterable[Flow]:
        """Flows for one of the `items` of this function's feature. They are deferred too."""
        return ()

    def remote_flows(self, remote: RemotePort) -> Iterable[Flow]:
        """Flows for a port of another host, on a tunnelled network that this host is on too."""
        return ()

    def serves(self, port: BoundPort) -> bool:
        """Whether the port depends on this filter, and so is closed if the filter fails."""
        return True

    def port_changed(self, old: BoundPort | None, new: BoundPort | None) -> None:
        """Called when a port is bound, changes or goes. It must not block."""

    def network_changed(self, old: Network | None, new: Network | None) -> None:
        """Called when a network gets its first bound port, changes or loses its last."""

    def on_packet(self, event: PacketEvent) -> Iterable[Answer | Record]:
        """Handles what `SendToAgent` sent. It must not block."""
        return ()


def needed_functions(function: Function) -> set[str]:
    return {need if isinstance(need, str) else need.owner for need in function.needs}
