"""What the agent may ask of a source that knows more than this host's state, such as Neutron."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from portwright.model import AddressGroup, Port, SecurityGroup


class CloudPort(NamedTuple):
    """A port of any host. `is_active` is `None` if the source was not asked."""

    port: Port
    is_active: bool | None = None


class Cloud(Protocol):
    """Questions about other hosts' ports, for commands. Each raises `AgentError` if it fails."""

    async def find_ports(self, word: str) -> list[CloudPort]:
        """The ports with this id, name, address, MAC or instance."""

    async def router_ports(self, networks: Sequence[str]) -> list[CloudPort]: ...

    async def groups_of(self, port: Port) -> list[SecurityGroup | AddressGroup]:
        """The port's groups with their rules, and the address groups that those name."""
