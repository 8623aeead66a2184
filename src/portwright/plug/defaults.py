"""The VIF edge and transport that each of Neutron's bindings stands for, as Nova reads them."""

from portwright.binding import BadBinding

from .vif import Vif

# (vif_type, vnic_type): (VIF edge, transport)
_PARTS = {
    ("ovs", "normal"): ("ovs-port", "tap"),
    ("ovs", "direct"): ("ovs-representor", "vfio"),
    ("ovs", "vdpa"): ("ovs-representor", "vdpa"),
    ("vhostuser", "normal"): ("unattached", "vhost-user"),
    ("tap", "normal"): ("unattached", "tap"),
    ("hw_veb", "direct"): ("nic-veb", "vfio"),
    ("hw_veb", "macvtap"): ("nic-veb", "tap"),
    ("macvtap", "macvtap"): ("macvtap", "tap"),
    ("macvtap", "normal"): ("macvtap", "tap"),
    ("bridge", "normal"): ("linux-bridge", "tap"),
}
# (vif_type, vnic_type): (a flag in vif_details, the VIF edge if it is true)
_FLAGGED_EDGES = {
    ("ovs", "normal"): ("ovs_hybrid_plug", "ovs-hybrid"),
    ("vhostuser", "normal"): ("vhostuser_ovs_plug", "ovs-port"),
}


def choose_parts(vif: Vif) -> tuple[str, str]:
    """The names of the VIF edge and the transport."""
    kind = vif.binding.vif_type, vif.port.vnic_type
    edge, transport = _PARTS.get(kind) or _for_other_kind(vif)
    if (flagged := _FLAGGED_EDGES.get(kind)) and vif.binding.vif_details.get(flagged[0]):
        edge = flagged[1]
    if transport == "tap":
        transport = _tap_or_like(vif)
    return vif.details.vif_edge or edge, vif.options.transport or vif.details.transport or transport


def _for_other_kind(vif: Vif) -> tuple[str, str]:
    if vif.details.vif_edge:
        return vif.details.vif_edge, "tap"
    vif_type = vif.binding.vif_type
    if fitting := [vnic_type for known, vnic_type in _PARTS if known == vif_type]:
        cause = f"vif_type {vif_type} goes with {' or '.join(fitting)}, not {vif.port.vnic_type}"
        raise BadBinding("binding:vnic_type", cause)
    raise BadBinding("binding:vif_details.vif_edge", f"is required for vif_type {vif_type}")


def _tap_or_like(vif: Vif) -> str:
    if vif.options.namespace is not None:
        return "veth"
    fast = vif.options.queues > 1 or vif.binding.vif_type == "hw_veb"
    return "vhost-net" if fast and vif.model == "virtio" else "tap"
