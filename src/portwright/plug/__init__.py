"""Plugging, composed of three parts that know only the endpoints between them.

    host's network -- VIF edge -- endpoint -- transport -- endpoint -- VNIC edge -- guest

`compose` picks and fits the parts for a bound port, and changes nothing. `plug` and `unplug` carry
out the result.
"""

from .catalogue import Combination, PartStatus, combinations, survey
from .composition import Plug, compose
from .endpoints import (
    CharDevice,
    Endpoint,
    Lower,
    NetDevice,
    PciFunction,
    Socket,
    TapDevice,
)
from .errors import Misfit, PlugError
from .journal import Journal
from .machine import Machine
from .parts import GuestConfig, Part, Transport, VifEdge, VnicEdge
from .steps.links import Link, LinkSettings
from .steps.ovs import OvsInterface
from .sysfs import Sysfs
from .transaction import Changes, Step, plug, unplug
from .vif import Options, Vif

__all__ = [
    "Changes",
    "CharDevice",
    "Combination",
    "Endpoint",
    "GuestConfig",
    "Journal",
    "Link",
    "LinkSettings",
    "Lower",
    "Machine",
    "Misfit",
    "NetDevice",
    "Options",
    "OvsInterface",
    "Part",
    "PartStatus",
    "PciFunction",
    "Plug",
    "PlugError",
    "Socket",
    "Step",
    "Sysfs",
    "TapDevice",
    "Transport",
    "Vif",
    "VifEdge",
    "VnicEdge",
    "combinations",
    "compose",
    "plug",
    "survey",
    "unplug",
]
