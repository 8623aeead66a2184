"""What a feature's task and commands may do."""

from collections.abc import Iterable, Mapping
from logging import Logger
from typing import Protocol

from portwright.model import Key, StateObject
from portwright.pipeline import BoundPort, PacketEvent

from .state import StateView


class Context(Protocol):
    """The running agent, as one feature sees it. For a timer, use `asyncio.sleep`."""

    @property
    def log(self) -> Logger: ...

    @property
    def state(self) -> StateView: ...

    @property
    def ports(self) -> Mapping[str, BoundPort]:
        """The ports that are up on this host, by id."""

    async def changed(self) -> set[Key]:
        """Waits for changes, and returns the keys that have changed since the last call.

        A port counts as changed when it comes up, goes down, or has been compiled again, as it is
        for new `port_data`. The first call returns every key.
        """

    async def apply(self, put: Iterable[StateObject] = (), remove: Iterable[Key] = ()) -> None:
        """Stores and removes objects of the feature's own kinds. Raises `InvalidState`."""

    async def receive(self) -> PacketEvent:
        """The next packet from `SendToAgent`, in a function that has no `on_packet` of its own."""

    async def send(self, port_id: str, frame: bytes) -> bool:
        """Sends a frame to a local port, through that port's ingress functions.

        Returns `False` if the port is not up, or the switch is away.
        """
