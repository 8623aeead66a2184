import os
import signal
import threading

import pytest

from portwright.testing import Endpoint, Sandbox, frames

A = Endpoint("fa:16:3e:00:00:01", "192.0.2.1")
B = Endpoint("fa:16:3e:00:00:02", "192.0.2.2")


def tunnel(box, here, there):
    box.add_bridge()
    options = ("type=vxlan", f"options:local_ip={here}", f"options:remote_ip={there}")
    box.vsctl("add-port", box.bridge, "tunnel", "--", "set", "Interface", "tunnel", *options)
    box.ofctl("add-flow", box.bridge, "priority=0,actions=all")


@pytest.mark.parametrize("subnet", ["198.51.100.0/24", "2001:db8::/64"])
@pytest.mark.parametrize("rootless", [False, True], ids=["default", "rootless"])
def test_a_probe_is_followed_through_a_tunnel_to_a_stalled_host(rootless, subnet):
    with Sandbox(rootless=rootless) as one, Sandbox(rootless=rootless) as two:
        first, second = (f'"{address}"' for address in one.join(two, subnet=subnet).addresses)
        tunnel(one, first, second)
        tunnel(two, second, first)
        a, b = one.add_wire("a"), two.add_wire("b")
        two.ofctl("add-flow", two.bridge, "udp,actions=drop")
        os.kill(two.switch_pid, signal.SIGSTOP)
        threading.Timer(0.2, os.kill, (two.switch_pid, signal.SIGCONT)).start()
        assert one.delivered(a, frames.tcp(A, B, 22)) == {b}
        assert one.delivered(a, frames.udp(A, B, 22)) == set()
        assert two.delivered(b, frames.tcp(B, A, 22)) == {a}


def test_guests_on_two_hosts_connect():
    with Sandbox() as one, Sandbox() as two:
        first, second = one.join(two).addresses
        tunnel(one, first, second)
        tunnel(two, second, first)
        client, server = one.add_guest("a", A.mac, [A.ip]), two.add_guest("b", B.mac, [B.ip])
        server.listen(22)
        assert client.connects(B.ip, 22, 30)


def test_the_underlay_learns_where_a_mac_is():
    with Sandbox() as one, Sandbox() as two, Sandbox() as three:
        one.join(two, three, bridge="br-ex", subnet=None)
        a, b, c = (box.add_wire(None, bridge="br-ex") for box in (one, two, three))
        assert one.delivered(a, frames.tcp(A, B, 22)) == {b, c}
        assert two.delivered(b, frames.rarp(B)) == {a, c}
        with one.stream(a, b, lambda payload: frames.udp(A, B, 9, payload=payload)) as stream:
            assert one.delivered(a, frames.tcp(A, B, 22)) == {b}
        assert stream.arrived == stream.sent > 0
