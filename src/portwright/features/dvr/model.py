"""The objects of distributed routing."""

from portwright.model import MacAddress, Object


class DvrHost(Object, frozen=True):
    """A host that routes, under its name, and the MAC that its routed frames have on the wire."""

    section = "dvr_hosts"
    noun = "DVR host"

    mac_address: MacAddress


# A distributed router's port on a subnet. It stands on every host of the router, with one MAC.
INTERFACE_OWNER = "network:router_interface_distributed"
