"""Trunks: Neutron's object, and what os-vif does for its parent."""

import time
from collections.abc import Mapping

from portwright.testing import wait_until

from .api import Resource
from .cloud import Cloud
from .host import Host
from .processes import PATIENCE


class Trunk:
    """A trunk on a port that is not bound yet. `subports` has the other ports by their VLANs."""

    def __init__(self, cloud: Cloud, parent: Resource, subports: Mapping[int, Resource]) -> None:
        self.parent = parent
        self.subports: dict[int, Resource] = {}
        self._api = cloud.api
        self.id = cloud.api.create("trunks", {"port_id": parent["id"]})["id"]
        self.add(subports)

    def add(self, subports: Mapping[int, Resource]) -> None:
        entries = [
            {"port_id": port["id"], "segmentation_type": "vlan", "segmentation_id": tag}
            for tag, port in subports.items()
        ]
        self._api.request("PUT", f"trunks/{self.id}/add_subports", {"sub_ports": entries})
        self.subports |= subports

    def remove(self, tag: int) -> None:
        entries = [{"port_id": self.subports.pop(tag)["id"]}]
        self._api.request("PUT", f"trunks/{self.id}/remove_subports", {"sub_ports": entries})

    def bind(self, host: Host) -> None:
        fields = {"binding:host_id": host.name, "device_owner": "compute:nova"}
        self.parent = self._api.update("ports", self.parent["id"], fields)

    @property
    def bridge(self) -> str:
        return str(self.parent["binding:vif_details"]["bridge_name"])

    def plug(self, host: Host, device: str) -> None:
        """Makes the trunk's bridge, and puts the guest's device on it."""
        bridge = self.bridge
        host.box.vsctl(
            *("add-br", bridge, "--", "set", "Bridge", bridge, "datapath_type=netdev"),
            *("--", "add-port", bridge, device, "--", "set", "Interface", device),
            f"external_ids:iface-id={self.parent['id']}",
            f'external_ids:attached-mac="{self.parent["mac_address"]}"',
            f"external_ids:bridge_name={bridge}",
        )

    def unplug(self, host: Host, device: str) -> None:
        host.box.vsctl("del-port", device)
        host.box.vsctl("del-br", self.bridge)

    def wait_until_active(self) -> None:
        def is_active() -> bool:
            if self._api.find("trunks", f"id={self.id}&fields=status") == [{"status": "ACTIVE"}]:
                return True
            time.sleep(0.3)  # Each look takes the server's time.
            return False

        wait_until(is_active, f"trunk {self.id} to be ACTIVE", PATIENCE)
