"""Bound ports for the tests, and ways to plug them and to look at a sandbox."""

import asyncio
import json

from portwright import plug
from portwright.binding import Binding
from portwright.model import Network, Port

ID = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d"
TAP = "tap0a1b2c3d-4e"
MAC = "fa:16:3e:00:00:01"
VF = "0000:03:00.3"
SOCKET = "/run/vhost/vhu0a1b2c3d-4e"
MACVTAP = {"macvtap_source": "uplink", "macvtap_mode": "bridge", "physical_interface": "uplink"}


def vif(vif_type="ovs", details=None, *, port=None, mtu=1450, sysfs=None, **options):
    """`port` holds more fields of the port. Other keywords are those of `Options`."""
    fields = {"id": ID, "network_id": "net", "mac_address": MAC} | (port or {})
    return plug.Vif(
        Port(**fields),
        Network("net", mtu=mtu),
        Binding(vif_type, details or {}),
        plug.Options(**options),
        sysfs=sysfs or plug.Sysfs(),
    )


def on_vf(vnic_type="direct", slot=VF, **profile):
    return {"vnic_type": vnic_type, "profile": {"pci_slot": slot, **profile}}


def plug_in(vif):
    return asyncio.run(plug.plug(plug.compose(vif).steps, plug.Machine(sysfs=vif.sysfs)))


def unplug(vif):
    return asyncio.run(plug.unplug(plug.compose(vif).steps, plug.Machine(sysfs=vif.sysfs)))


class Fault(plug.Step):
    """A step that always fails."""

    async def apply(self, machine, changes):
        raise OSError("injected")

    async def remove(self, machine):
        return False


def plug_until_fault(vif, position):
    steps = [*plug.compose(vif).steps[:position], Fault()]
    asyncio.run(plug.plug(steps, plug.Machine(sysfs=vif.sysfs)))


def links(place):
    """The devices of a sandbox or a guest, by name."""
    return {
        link["ifname"]: link
        for link in json.loads(place.run("ip", "-details", "-json", "link").stdout)
    }


def snapshot(sandbox, *guests):
    """All that plugging could leave behind."""
    devices = [
        {
            name: (link["ifindex"], link["mtu"], link.get("master"), "UP" in link["flags"])
            for name, link in links(place).items()
            if name != sandbox.bridge  # the switch makes its MTU follow the ports'
        }
        for place in (sandbox, *guests)
    ]
    columns = "--columns=_uuid,name,type,ofport,external_ids,options"
    rows = sandbox.vsctl("--format=csv", columns, "list", "Interface")
    return devices, sorted(rows.splitlines())
