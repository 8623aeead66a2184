"""The base class of a feature: one capability, with its objects, flows, task and commands."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from portwright.pipeline import BoundPort, Function, Packet, Settings, Verdict

from .context import Context
from .resources import SwitchPort
from .state import StateView


class Metric(NamedTuple):
    """One reading, which Prometheus gets as `portwright_<feature>_<name>`."""

    name: str
    help: str
    value: float
    counter: bool = False


class Feature:
    """One capability of the agent, loaded from the `portwright.features` entry points.

    `port_data`, `items` and `resources` must be pure functions of their arguments and the
    settings, because `plan` and `verify` call them too. The agent calls each again when something
    that it read from `state` has changed. Whatever acts on the world belongs in `run`.
    """

    name: ClassVar[str]
    # The kinds of object that the feature owns: subclasses of `portwright.model.Object`.
    kinds: ClassVar[Sequence[type[Any]]] = ()
    # Those of them that have `items`, if not all. Each such object takes turns in the queue.
    item_kinds: ClassVar[Sequence[type[Any]] | None] = None
    # A function whose `settings_type` is the feature's gets the feature's settings.
    functions: ClassVar[Sequence[type[Function]]] = ()
    settings_type: ClassVar[type[Settings]] = Settings
    # Whether it is loaded without being listed in `extensions`. It should then be idle until used.
    on_by_default: ClassVar[bool] = False
    # The names of methods that `portwright NAME COMMAND [ARGUMENT...]` calls. Each is a coroutine
    # that takes a `Context` and the arguments as text, and returns the text to print.
    commands: ClassVar[Sequence[str]] = ()
    # Patch ports whose names start so are its own, and are deleted if no object asks for them.
    switch_port_prefixes: ClassVar[tuple[str, ...]] = ()
    # Its Neutron adapter, as "module:Class". Only the Neutron agent imports it.
    neutron: ClassVar[str | None] = None

    def __init__(self, settings: Any = None) -> None:
        self.settings = self.settings_type() if settings is None else settings

    def port_data(self, port: BoundPort, state: StateView) -> object:
        """What the feature's functions need to know about a port of this host, or `None`.

        They read it with `port.data_of(Type)`. It reaches the switch in one bundle with the port,
        ahead of the queue, so keep it small.
        """
        return None

    def items(self, value: Any, state: StateView) -> Iterable[Hashable]:
        """The large set behind one of the feature's objects, such as a blocklist's prefixes.

        Each item goes to the `item_flows` of the feature's functions, through the deferred queue.
        When the set changes, all new items are added before any old one is removed.
        """
        return ()

    def resources(self, value: Any, state: StateView) -> Iterable[SwitchPort]:
        """What one of the feature's objects needs in the switch's database."""
        return ()

    def explain(self, port: BoundPort, packet: Packet, state: StateView) -> Verdict | None:
        """A filter's verdict on the first packet of a connection, for `explain` and `trace`.

        It is asked if the security groups allow the packet. `None` means that it has no say.
        """
        return None

    async def run(self, context: Context) -> None:
        """The feature's task. It runs only in the agent, and is started again if it raises."""

    def status(self, state: StateView) -> Iterable[str]:
        """Lines for `portwright status`."""
        return ()

    def metrics(self, state: StateView) -> Iterable[Metric]:
        return ()
