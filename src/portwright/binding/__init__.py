"""Mechanism drivers, and the `vif_type` and `vif_details` that they give a port. No I/O."""

from .binder import Binder, Refusal, Unbound, has_groups
from .details import (
    BridgeDetails,
    Details,
    DeviceName,
    MacvtapDetails,
    OvsDetails,
    TapDetails,
    VebDetails,
    VhostUserDetails,
    read_details,
    read_keys,
)
from .driver import Binding, BindingSettings, Declined, Driver, Host
from .errors import BadBinding, UnknownVifType
from .names import device_name
from .profile import Profile, read_profile

__all__ = [
    "BadBinding",
    "Binder",
    "Binding",
    "BindingSettings",
    "BridgeDetails",
    "Declined",
    "Details",
    "DeviceName",
    "Driver",
    "Host",
    "MacvtapDetails",
    "OvsDetails",
    "Profile",
    "Refusal",
    "TapDetails",
    "Unbound",
    "UnknownVifType",
    "VebDetails",
    "VhostUserDetails",
    "device_name",
    "has_groups",
    "read_details",
    "read_keys",
    "read_profile",
]
