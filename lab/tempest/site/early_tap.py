"""A mechanism driver for the lab's Neutron server."""

import uuid
from typing import Any

from neutron.plugins.ml2.drivers.openvswitch.mech_driver import mech_openvswitch


class EarlyTapDriver(mech_openvswitch.OpenvswitchMechanismDriver):  # type: ignore[misc]
    """The stock driver, but Nova makes each tap ahead of QEMU, as on the kernel datapath.

    Otherwise libvirt replaces the tap at a soft reboot, and the userspace datapath does not open
    the new one, whichever agent runs.
    """

    # Neutron refuses to bind a port to a resource provider that two drivers claim.
    resource_provider_uuid5_namespace = uuid.uuid5(uuid.NAMESPACE_OID, "early_tap")

    def get_vif_details(self, context: object, agent: object, segment: object) -> dict[str, Any]:
        return {**super().get_vif_details(context, agent, segment), "ovs_create_tap": True}
