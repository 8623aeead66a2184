"""The transport in which a userspace switch maps the guest's memory."""

from portwright.binding import VhostUserDetails
from portwright.plug import Socket, Transport, Vif


class VhostUser(Transport):
    """Shared memory, set up over a socket."""

    host_end = guest_end = Socket
    models = ("virtio",)

    def offer_host(self, vif: Vif) -> Socket:
        details = vif.read(VhostUserDetails)
        name = vif.device("vhu" if details.vhostuser_ovs_plug else "tap")
        return Socket(details.vhostuser_socket, details.vhostuser_mode, name)
