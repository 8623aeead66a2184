"""The VIF edge that leaves the joining to another program."""

from portwright.plug import NetDevice, Socket, TapDevice, VifEdge


class Unattached(VifEdge):
    """Joins nothing: another program takes the device or socket.

    The binding's `port_filter` says whether that program filters.
    """

    takes = (TapDevice, NetDevice, Socket)
    filters = True
