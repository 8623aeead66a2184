"""What the agent and a source of its state, such as Neutron, may ask of each other."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from typing import NamedTuple, Protocol

from portwright.model import AddressGroup, Change, Key, Port, SecurityGroup, State, StateObject

from .config import Config
from .dataplane.tunnels import TunnelEntry
from .health import SourceLink
from .switch.port_status import PortStatuses


class StateSink(Protocol):
    """The agent as a source sees it: it takes changes, and tells how far the switch has come."""

    config: Config
    state: State
    records: PortStatuses
    in_control: asyncio.Event

    def attach(self, link: SourceLink, cloud: "Cloud") -> None: ...

    def caught_up(self) -> None: ...

    async def submit(self, make: Callable[[State], Change], *, check: bool = True) -> Change: ...

    async def put(self, objects: Iterable[StateObject], *, check: bool = True) -> Change: ...

    @property
    def tunnel_entries(self) -> Set[TunnelEntry]: ...

    async def change_tunnels(self, changes: Mapping[TunnelEntry, bool]) -> None: ...

    async def settled(self, keys: Sequence[Key] | None = None) -> None: ...

    async def provider_lane_sent(self) -> None: ...

    def local_ports(self) -> Collection[str]: ...

    def established_ports(self) -> set[str]: ...

    def device_count(self) -> int: ...

    def switch_is_alive(self) -> bool: ...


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
