"""Wires: switch ports whose far end is a raw socket, with no IP stack to answer or chatter."""

import select
import socket
import struct

from portwright.testing.device import Device
from portwright.testing.metadata import refuse_metadata
from portwright.testing.namespace import Namespace
from portwright.testing.switch import SwitchDaemons

_SOL_PACKET, _PACKET_AUXDATA, _PACKET_IGNORE_OUTGOING = 263, 8, 23
_ALL_ETHERTYPES = 3
_VLAN_VALID = 0x10
_AUXDATA = struct.Struct("I12xHH")  # struct tpacket_auxdata: status, VLAN TCI and TPID


class RawSocket:
    """A raw socket on the far end of a wire. Each such socket gets its own copy of what arrives."""

    def __init__(self, namespace: Namespace, name: str) -> None:
        self._socket = namespace.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.setsockopt(_SOL_PACKET, _PACKET_AUXDATA, 1)
        self._socket.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        # socket.bind() looks the name up through the socket itself, and so in its namespace.
        self._socket.bind((name, _ALL_ETHERTYPES))

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, frame: bytes) -> None:
        """Send one Ethernet frame to the switch."""
        refuse_metadata(frame)
        self._socket.send(frame)

    def receive(self, timeout: float = 0) -> bytes | None:
        """The next frame from the switch, or None if none comes in time."""
        if timeout:
            readable = select.poll()
            readable.register(self._socket, select.POLLIN)
            readable.poll(max(timeout, 0) * 1000)
        try:
            frame, notes, _, _ = self._socket.recvmsg(1 << 16, 64, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        # The kernel takes the outer VLAN tag off and reports it on the side.
        status, tag, ethertype = _AUXDATA.unpack(notes[0][2])
        if status & _VLAN_VALID:
            return frame[:12] + struct.pack("!HH", ethertype, tag) + frame[12:]
        return frame

    def drain(self) -> list[bytes]:
        """All the frames that have arrived and were not yet read."""
        return list(iter(self.receive, None))

    def close(self) -> None:
        self._socket.close()


class Wire(Device, RawSocket):
    """A port that sends exactly the frames it is given. Made by `Sandbox.add_wire`."""

    def __init__(
        self,
        switch: SwitchDaemons,
        bridge: str,
        name: str,
        index: int,
        port_id: str | None,
        far: Namespace,
    ) -> None:
        Device.__init__(self, switch, bridge, name, index, port_id)
        RawSocket.__init__(self, far, name)
