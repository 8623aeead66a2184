"""The world beyond a host: a wire on a physical bridge, and VXLAN peers behind one."""

import struct

from portwright.testing import Endpoint, SandboxError, frames, wait_until

HERE = Endpoint("02:00:00:00:01:01", "192.0.2.1")
PEER = Endpoint("02:00:00:00:01:02", "192.0.2.2")
OTHER_PEER = Endpoint("02:00:00:00:01:03", "192.0.2.3")


def add_physical(box, name="br-ex"):
    box.add_bridge(name)
    return box.add_wire(None, bridge=name)


def add_underlay(box, own=HERE, peers=(PEER, OTHER_PEER)):
    wire = add_physical(box, "br-phy")
    box.vsctl("set", "Bridge", "br-phy", f'other_config:hwaddr="{own.mac}"')
    route_underlay(box, own, peers)
    return wire


def route_underlay(box, own=HERE, peers=(PEER, OTHER_PEER)):
    """Sets what a restart of the switch forgets."""
    box.ofctl("add-flow", "br-phy", "actions=normal")
    if box.datapath == "dummy":
        box.appctl("netdev-dummy/ip4addr", "br-phy", f"{own.ip}/24")
    else:
        box.run("ip", "address", "replace", f"{own.ip}/24", "dev", "br-phy")
        box.run("ip", "link", "set", "br-phy", "up")
    if box.datapath == "system":
        for peer in peers:
            box.run("ip", "neighbour", "replace", peer.ip, "lladdr", peer.mac, "dev", "br-phy")
        return

    def routed():
        try:
            return box.appctl("ovs/route/add", f"{own.ip}/24", "br-phy")
        except SandboxError:
            return False

    wait_until(routed, "the switch to see its address")
    for peer in peers:
        box.appctl("tnl/neigh/set", "br-phy", peer.ip, peer.mac)


def tunnelled(frame, vni=7, source=PEER):
    return frames.udp(source, HERE, 4789, payload=struct.pack("!II", 8 << 24, vni << 8) + frame)


def untunnelled(received):
    """(peer, VNI, frame) of each VXLAN packet."""
    return sorted(
        (".".join(map(str, frame[30:34])), int.from_bytes(frame[46:49]), frame[50:])
        for frame in received
        if frame[12:14] == b"\x08\x00" and frame[36:38] == (4789).to_bytes(2)
    )
