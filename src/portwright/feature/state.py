"""How a feature reads the desired state."""

from typing import NamedTuple, Protocol, TypeVar

from portwright.model import Key, Port, StateObject, Subnet

_Object = TypeVar("_Object", bound=StateObject)


class Version(NamedTuple):
    """What `Feature.items` may yield last, to describe the whole set. See `StateView.version`.

    With `empty`, the items before it are taken back, as for a set that has turned out to be broken.
    """

    value: object
    empty: bool = False


class StateView(Protocol):
    """The desired state, read-only.

    The agent notes what a hook reads here, and calls the hook again when that changes. So prefer
    `get` and `referring_to` to `all`, which depends on every object of a kind.
    """

    @property
    def host(self) -> str:
        """This host's name, as `binding:host_id` gives it."""

    def is_local(self, port: Port) -> bool:
        """Whether the port belongs to this host."""

    def get(self, kind: type[_Object], id_: str) -> _Object | None: ...

    def all(self, kind: type[_Object]) -> list[_Object]:
        """Every object of a kind, by id."""

    def referring_to(self, key: Key, kind: type[_Object]) -> list[_Object]:
        """The objects of a kind that refer to a key such as `("ports", "web-1")`, by id."""

    def subnets_of(self, network_id: str) -> tuple[Subnet, ...]:
        """A network's subnets, by id."""

    def ports_with_address(self, network_id: str, address: str) -> list[Port]:
        """The ports of any host that have this fixed IP on a network, by id."""

    def loaded(self, kind: type[_Object], id_: str) -> _Object | None:
        """The latest version of one of the feature's objects whose `items` are all in the switch.

        While a new version loads, this is still the old one, whose items stay until the ports
        that read this have been compiled again. A filter that must never run on half a set names
        the version in its flows, and closes a port for which there is none yet.
        """

    def version(self, kind: type[_Object], id_: str) -> object:
        """The value of the `Version` among an object's `items`, once they are all in the switch.

        It is `None` while they load. `port_data` is not called when a load begins, so a port keeps
        the version that it has, and that version's items stay. But if the port or its security
        groups change meanwhile, it is called and must fail closed: the old version beside the new
        groups could pass what neither the old nor the new policy does.

        A small set that a port reads this way skips the queue, and goes in the port's own bundle.
        """

    def warn(self, text: str) -> None:
        """Shows a warning on the port or object that the hook was called for, until it is
        called again. Use it for what cannot be honoured while the port goes on working."""
