"""What an adapter declares and implements, and what it is given."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

from portwright.model import Key, State, StateObject
from portwright.neutron.rpc.objects import Resource
from portwright.neutron.sync.port_binding import HostBinding, LocalPort


class StockSettings(Protocol):
    """The stock agent's settings, by section and key: `stock["agent", "extensions"]`."""

    def __getitem__(self, key: tuple[str, str], /) -> Any:
        """A stock option's typed value. Any other key gives its text, or None."""


class Lookup(Protocol):
    """Neutron's objects, for a hook to read.

    Reading is asking: the agent fetches what a hook reads, follows its pushes, and runs the hook
    again when it changes. What has not arrived yet reads as absent, and the result of such a run
    is thrown away.
    """

    def get(self, type_: str, id_: str | None, /) -> Resource | None: ...

    def find(self, type_: str, column: str, value: str, /) -> Sequence[Resource]:
        """The objects that have this value in one of their own columns, in the order of id."""


@dataclass(frozen=True, slots=True)
class Resync:
    """The first event, and the one after any gap in which messages may have been lost."""


@dataclass(frozen=True, slots=True)
class PortChanged:
    """A local port came, went, changed its phase, or changed in Neutron. So did anything that the
    adapter's hooks read for it."""

    id: str


@dataclass(frozen=True, slots=True)
class Cast:
    """A message on one of the adapter's `topics`."""

    method: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Push:
    """A push of one of the adapter's `object_types`, whether or not a hook has read the object."""

    resource: Resource
    deleted: bool


Event: TypeAlias = Resync | PortChanged | Cast | Push


class Context(Protocol):
    """What an adapter's task may use. Calls raise `Unreachable` or `Refused`; see `retry`."""

    @property
    def state(self) -> State:
        """The agent's desired state, to read only."""

    @property
    def ports(self) -> Mapping[str, LocalPort]:
        """The ports that this host wires, by id."""

    @property
    def neutron(self) -> Lookup:
        """The objects that hooks have read. Reading here fetches nothing."""

    def phase(self, port_id: str) -> str | None:
        """A local port's phase, as `portwright status` shows it."""

    async def next_event(self) -> Event: ...

    async def call(
        self, topic: str, method: str, version: str, namespace: str | None = None, /, **given: Any
    ) -> Any: ...

    async def cast(
        self, topic: str, method: str, version: str, namespace: str | None = None, /, **given: Any
    ) -> None: ...

    async def pull(self, type_: str, /, **filters: Sequence[str]) -> Sequence[Resource]:
        """Asks the server once for the objects with these values in their columns, on any host."""

    async def submit(self, put: Iterable[StateObject] = (), remove: Iterable[Key] = ()) -> None:
        """Stores and removes objects of the feature's kinds, other than the adapter's `kinds`."""

    def expect_binding(self, port_id: str, *, expected: bool) -> None:
        """Says that the task will have Neutron bind this port here. While it is unbound, it is
        wired all the same if it has a device and its network has only one segment."""

    async def settled(self, keys: Sequence[Key]) -> None:
        """Waits until these objects are in the switch, however long that is away."""

    def refetch(self, type_: str, id_: str) -> None:
        """Has an object that hooks have read fetched again, for a change that is not pushed."""


class Adapter:
    """A feature's side of Neutron. Every attribute and method is optional.

    All methods but `run` are pure and quick. If one raises, the error is logged, its last result
    for that port stands, and nothing else is affected. `run` is started again if it raises.
    """

    # The feature's name in `[agent] extensions`.
    extension: ClassVar[str | None] = None
    # The stock settings that it follows, as (section, key). The agent no longer refuses them.
    options: ClassVar[tuple[tuple[str, str], ...]] = ()
    # Values that it forces on stock settings, as the stock agent does for the same feature.
    overrides: ClassVar[Mapping[tuple[str, str], Any]] = {}
    # The object types that it reads beside the core's, each with its version in Neutron 22.
    object_types: ClassVar[Mapping[str, str]] = {}
    # The kinds that `objects` yields. A stored one that no local port yields is removed.
    kinds: ClassVar[tuple[type[StateObject], ...]] = ()
    # Whether the state needs the subnets of the local ports' addresses.
    needs_subnets: ClassVar[bool] = False
    # The topics that it listens on, fanout and for this host, each with its methods.
    topics: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    # The starts of the names of the bridges that it looks after, such as "tbr-".
    bridge_prefixes: ClassVar[tuple[str, ...]] = ()
    # The stock extension's own bridges, each with its patch port on the integration bridge. An
    # adoption deletes them.
    stock_bridges: ClassVar[Mapping[str, str]] = {}
    # Columns of each port's OVSDB rows, by table, that an adoption resets to these values.
    reset_on_adoption: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # "module:Class" of what the ML2 mechanism driver makes, on the server, for this feature.
    on_server: ClassVar[str | None] = None

    def __init__(self, stock: StockSettings) -> None:
        self.stock = stock
        self.host: str = stock["DEFAULT", "host"]

    def enabled(self) -> bool:
        """Whether the stock settings turn the feature on. If not, no other method is called."""
        return self.extension is None or self.extension in self.stock["agent", "extensions"]

    def settings(self) -> Mapping[str, Any]:
        """The feature's settings, as in `[extension.NAME]`. It may raise `ConfigError`."""
        return {}

    def report(self) -> Mapping[str, Any]:
        """Keys for `configurations` in the agent's state report."""
        return {}

    def bind(self, port: Resource, usual: HostBinding | None, plugged: bool) -> HostBinding | None:
        """Claims a port, and says how it is bound here. None leaves the port to the core.

        It is asked about each port that names this host or is `plugged` into the integration
        bridge. `usual` is the core's answer. The ports of distributed routers and of trunks stay
        closed unless an adapter claims them.
        """
        return None

    def objects(self, port: LocalPort, neutron: Lookup) -> Iterable[StateObject]:
        """The objects of `kinds` that this port needs. They are stored together with the port."""
        return ()

    def port_fields(self, port: LocalPort, neutron: Lookup) -> Mapping[str, Any]:
        """New values for fields of the model's port. A `fault` closes it."""
        return {}

    def reported_after(self, port: LocalPort, neutron: Lookup) -> Iterable[str]:
        """Ids of ports that should work before this one is reported up. The wait is bounded."""
        return ()

    def preflight(self, ports: Mapping[str, LocalPort], state: State) -> Iterable[str]:
        """Sentences on what would behave differently here than under the stock agent."""
        return ()

    async def run(self, context: Context) -> None:
        """The adapter's task, started once the agent has Neutron's state.

        An adoption waits a bounded time until it has handled its first `Resync` and asks for the
        next event.
        """
