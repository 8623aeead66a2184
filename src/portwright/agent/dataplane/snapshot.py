"""All that the flows are a function of, as one value.

With it another process can work out what a change would do. The agent spends only the time to
encode it, and its own allocations are out of reach.
"""

from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Raw

from portwright.agent.config import Config
from portwright.model import TYPES, StateObject, decode_object
from portwright.ovsdb import Interface
from portwright.policy import PolicyIndex

from .overlays import overlays_of
from .tunnels import TunnelEntry

_HOST_PARTS = {
    "settings": Config,
    "tunnels": list[TunnelEntry],
    "interfaces": dict[str, Interface],
}


class Snapshot:
    """The agent's settings, tunnels, devices and objects. As JSON it has a key for each kind."""

    def __init__(
        self,
        settings: Config,
        tunnels: list[TunnelEntry],
        interfaces: dict[str, Interface],
        **sections: list[StateObject],
    ) -> None:
        self.settings = settings
        self.tunnels = tunnels
        self.interfaces = interfaces
        self._sections = sections

    @property
    def objects(self) -> list[StateObject]:
        return [value for section in self._sections.values() for value in section]

    def encode(self) -> bytes:
        host = {name: getattr(self, name) for name in _HOST_PARTS}
        return msgspec.json.encode(
            self._sections | host | {"overlays": overlays_of(self.tunnels)},
            enc_hook=lambda v: str(v) if isinstance(v, Path) else {**v},
        )

    @classmethod
    def decode(cls, data: bytes) -> Self:
        parts = msgspec.json.decode(data, type=dict[str, Raw])
        host: dict[str, Any] = {
            name: msgspec.json.decode(parts.pop(name), type=type_, dec_hook=lambda t, v: t(v))
            for name, type_ in _HOST_PARTS.items()
        }
        sections: dict[str, Any] = {
            kind: [decode_object(kind, body) for body in msgspec.json.decode(raw, type=list[Raw])]
            for kind, raw in parts.items()
            if kind in TYPES
        }
        return cls(**host, **sections)

    def policy_index(self) -> PolicyIndex:
        """A new one each time, which the caller may change."""
        return self.settings.policy_index(self.objects)
