"""The typed schema of `binding:vif_details` for each `vif_type`, in Neutron's own keys.

Types are strict, because Nova reads these values by truthiness and would take "false" for true.
A key that a schema lacks is no error: it belongs to somebody else's part.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from portwright.registry import Registry, Unavailable

from .errors import BadBinding, UnknownVifType
from .names import DEVICE_PATTERN, SUFFIX_PATTERN

S = TypeVar("S", bound=Struct)

DeviceName = Annotated[str, Meta(pattern=DEVICE_PATTERN)]
MacvtapMode = Literal["bridge", "vepa", "private", "passthrough"]

_SOCKET_PATTERN = r"\A/[^\x00-\x1f\x7f-\x9f\ufffe\uffff]*[^/\x00-\x1f\x7f-\x9f\ufffe\uffff]\Z"
_VLAN_PATTERN = r"\A(?:[0-9]{1,3}|[1-3][0-9]{3}|40[0-8][0-9]|409[0-4])\Z"
PCI_PATTERN = r"\A[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]\Z"
_PATTERN_MEANINGS = {
    DEVICE_PATTERN: "a device name: at most 15 ASCII characters, without '/', ':', '%' or spaces",
    SUFFIX_PATTERN: "at most 11 ASCII characters, without '/', ':', '%' or spaces",
    PCI_PATTERN: "a PCI address such as 0000:03:10.1",
    _SOCKET_PATTERN: "the absolute path of a socket, without control characters",
    _VLAN_PATTERN: "a VLAN id from 0 to 4094",
}
_LONGEST_SOCKET_PATH = 107

# Neutron's own SR-IOV driver sends the number as text.
Vlan = Annotated[int, Meta(ge=0, le=4094)] | Annotated[str, Meta(pattern=_VLAN_PATTERN)]


class Details(Struct, frozen=True, kw_only=True):
    """The keys of every type. Those from `vif_edge` on are ours, and Nova ignores them."""

    port_filter: bool = False
    connectivity: Literal["l2", "l3", "legacy"] = "l2"
    bound_drivers: dict[str, str] = {}
    vif_edge: str | None = None
    transport: str | None = None
    device_suffix: Annotated[str, Meta(pattern=SUFFIX_PATTERN)] | None = None
    checksum_offload: bool | None = None

    @property
    def filtered(self) -> bool:
        """Whether security groups reach a port that is plugged this way."""
        return self.port_filter


class _OnOvs(Details, frozen=True, kw_only=True):
    """The keys that the types on Open vSwitch share."""

    bridge_name: DeviceName | None = None
    datapath_type: Literal["system", "netdev", "dummy"] | None = None
    ovs_hybrid_plug: bool = False


class OvsDetails(_OnOvs, frozen=True, kw_only=True):
    """The keys of `vif_type=ovs`: a tap or a representor on the integration bridge."""

    ovs_create_tap: bool = False

    @property
    def filtered(self) -> bool:
        return True


class VhostUserDetails(_OnOvs, frozen=True, kw_only=True):
    """The keys of `vif_type=vhostuser`: a socket.

    `vhostuser_mode` is the hypervisor's role.
    """

    vhostuser_socket: Annotated[str, Meta(pattern=_SOCKET_PATTERN)]
    vhostuser_mode: Literal["server", "client"] = "server"
    vhostuser_ovs_plug: bool = False

    def __post_init__(self) -> None:
        if len(self.vhostuser_socket.encode()) > _LONGEST_SOCKET_PATH:
            raise ValueError(f"vhostuser_socket is longer than {_LONGEST_SOCKET_PATH} bytes")

    @property
    def filtered(self) -> bool:
        return self.vhostuser_ovs_plug or self.port_filter


class TapDetails(Details, frozen=True, kw_only=True):
    """The keys of `vif_type=tap`: a tap that `vif_edge` or another program attaches."""


class _PastTheSwitch(Details, frozen=True, kw_only=True):
    """The base of the types whose packets bypass Open vSwitch."""

    @property
    def filtered(self) -> bool:
        """Whatever `port_filter` claims, these packets never meet our firewall."""
        return False


class VebDetails(_PastTheSwitch, frozen=True, kw_only=True):
    """The keys of `vif_type=hw_veb`: a virtual function on its NIC's embedded bridge."""

    vlan: Vlan


class MacvtapDetails(_PastTheSwitch, frozen=True, kw_only=True):
    """The keys of `vif_type=macvtap`.

    With a `vlan`, `macvtap_source` is a VLAN device on `physical_interface`.
    """

    macvtap_source: DeviceName
    macvtap_mode: MacvtapMode
    physical_interface: DeviceName
    vlan: Vlan | None = None


class BridgeDetails(_PastTheSwitch, frozen=True, kw_only=True):
    """The keys of `vif_type=bridge`: a port of a Linux bridge."""

    bridge_name: DeviceName | None = None


_VIF_TYPES = Registry("portwright.vif_types", Details, "vif_type")


def read_details(vif_type: str, vif_details: Mapping[str, Any]) -> Details:
    """Checks a dictionary against its type's schema, or raises BadBinding."""
    try:
        schema = _VIF_TYPES.load(vif_type)
    except Unavailable as error:
        raise UnknownVifType("binding:vif_type", str(error)) from error
    return read_keys(vif_details, schema, "binding:vif_details")


def read_keys(keys: Mapping[str, Any], schema: type[S], field: str) -> S:
    """The keys that `schema` names, typed. `field` is the dictionary's place in the port."""
    try:
        return msgspec.convert(keys, schema)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        path, cause = f"{path.rstrip('`')}.{missing[1]}", "is required"
    for pattern, meaning in _PATTERN_MEANINGS.items():
        if repr(pattern) in cause:
            cause = f"expected {meaning}"
    raise BadBinding(field + path.rstrip("`"), cause[0].lower() + cause[1:].replace("`", ""))
