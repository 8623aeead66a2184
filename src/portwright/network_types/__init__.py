"""How a network is carried between hosts: one small driver for each `provider:network_type`.

Drivers are loaded from the entry point group `portwright.network_types`. A `local` network never
leaves its host, and so has none.
"""

from .driver import IdField, TunnelDriver, TypeDriver, is_tunnelled, type_driver, type_names
from .settings import UplinkSettings

__all__ = [
    "IdField",
    "TunnelDriver",
    "TypeDriver",
    "UplinkSettings",
    "is_tunnelled",
    "type_driver",
    "type_names",
]
