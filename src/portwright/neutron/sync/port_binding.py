"""Whether a port is this host's to wire, and by which binding and segment. No I/O."""

from dataclasses import dataclass

from portwright.model import Port
from portwright.neutron.rpc.objects import Fields, Resource

DRIVER = "portwright"
_OVS_VIF_TYPES = ("ovs", "vhostuser")


@dataclass(frozen=True, slots=True)
class HostBinding:
    """How a port is bound on this host.

    `fields` are those of a PortBinding: vnic_type, vif_type, vif_details and profile. Without a
    `segment`, the binding has failed. `active_host` has the port's active binding. A port that is
    `arriving` is migrating to this host. A `provisional` binding is our own forecast of Neutron's.
    """

    fields: Fields
    segment: Fields | None
    active_host: str
    arriving: bool = False
    provisional: bool = False


@dataclass(frozen=True, slots=True)
class LocalPort:
    """A port that this host wires: as Neutron sent it, and as the model has it."""

    resource: Resource
    binding: HostBinding
    port: Port

    @property
    def is_active(self) -> bool:
        return self.resource.fields.get("status") == "ACTIVE"


def active_binding(port: Resource) -> Fields:
    bindings = port.fields.get("bindings") or ()
    return next((binding for binding in bindings if binding.get("status") == "ACTIVE"), {})


def names_host(port: Resource, host: str) -> bool:
    bindings = port.fields.get("bindings") or ()
    return _migrating_to(port) == host or any(binding.get("host") == host for binding in bindings)


def is_rebinding(port: Resource) -> bool:
    """A change of its host or profile unbinds a port, and the server pushes it so before it binds
    it again. Nova makes such a change in each live migration."""
    active = active_binding(port)
    return active.get("vif_type") == "unbound" and bool(active.get("host"))


def is_leaving(port: Resource, host: str) -> bool:
    """An inactive binding elsewhere is no sign of it: the last host keeps one after a migration,
    and its deletion is not announced."""
    return _migrating_to(port) not in (None, "", host)


def binding_on(port: Resource, host: str, *, plugged: bool) -> HostBinding | None:
    """`plugged` says that the integration bridge has a device for the port."""
    active = active_binding(port)
    active_host = active.get("host") or ""
    for binding in port.fields.get("bindings") or ():
        if binding.get("host") == host and (level := _level(port, host)):
            if binding.get("vif_type") in _OVS_VIF_TYPES or level.get("driver") == DRIVER:
                return HostBinding(binding, level["segment"], active_host, active_host != host)
            return None
    arriving = _migrating_to(port) == host and active_host != host
    # A highly available router has each port on several hosts, and Neutron names one of them.
    replica = plugged and str(port.fields.get("device_owner")).startswith("network:")
    if (arriving or replica) and (level := _level(port, active_host) or _level(port, host)):
        return HostBinding(active, level["segment"], active_host, arriving)
    if plugged and active_host == host and active.get("vif_type") == "binding_failed":
        return HostBinding(active, None, active_host)
    return None


def provisional_binding(port: Resource, network: Resource | None) -> HostBinding | None:
    """How Neutron will bind an unbound port here, if its network leaves no choice of segment."""
    active, segments = active_binding(port), network.fields.get("segments") if network else None
    is_unbound = active.get("vif_type") == "unbound" and active.get("vnic_type") == "normal"
    # Such an owner would exempt the port from its filters, and the binding may replace it.
    is_trusted = str(port.fields.get("device_owner")).startswith("network:")
    if not is_unbound or is_trusted or not segments or len(segments) > 1:
        return None
    return HostBinding({}, segments[0], "", provisional=True)


def segment_on(port: Resource, host: str) -> Fields | None:
    """The segment by which Neutron has bound the port on this host, if it has."""
    level = _level(port, host)
    return level and level["segment"]


def _migrating_to(port: Resource) -> object:
    profile = active_binding(port).get("profile")
    return profile.get("migrating_to") if isinstance(profile, dict) else None


def _level(port: Resource, host: str) -> Fields | None:
    """In a hierarchical binding, the last level has the segment that reaches the host."""
    levels = [
        level
        for level in port.fields.get("binding_levels") or ()
        if level.get("host") == host and level.get("segment")
    ]
    return max(levels, key=lambda level: level.get("level") or 0, default=None)
