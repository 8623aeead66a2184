"""All that the flows are a function of, as one value.

With it another process can work out what a change would do. The agent spends only the time to
encode it, and its own allotments are out of reach.
"""

from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from portwright.agent.config import Config
from portwright.model import TYPES, AddressGroup, Network, Port, QosPolicy, SecurityGroup
from portwright.ovsdb import Interface
from portwright.policy import Directory

from .uplinks import Overlay


class Snapshot(Struct, frozen=True):
    settings: Config
    networks: list[Network]
    address_groups: list[AddressGroup]
    security_groups: list[SecurityGroup]
    qos_policies: list[QosPolicy]
    ports: list[Port]
    overlays: dict[str, Overlay]
    interfaces: dict[str, Interface]

    def encode(self) -> bytes:
        return msgspec.json.encode(
            self, enc_hook=lambda v: str(v) if isinstance(v, Path) else {**v}
        )

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return msgspec.json.decode(data, type=cls, dec_hook=lambda kind, value: kind(value))

    def directory(self) -> Directory:
        """A new one each time, which the caller may change."""
        return Directory(value for kind in TYPES for value in getattr(self, kind))
