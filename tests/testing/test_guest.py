import socket

import pytest

from portwright.testing import SandboxError

MAC_A, MAC_B = "fa:16:3e:00:00:01", "fa:16:3e:00:00:02"


@pytest.mark.parametrize(
    ("here", "there"), [("192.0.2.1/24", "198.51.100.2"), ("2001:db8::1/64", "2001:db8:1::2")]
)
def test_guests_talk_across_prefixes_unless_the_switch_drops(hub, here, there):
    client, server = hub.add_guest("a", MAC_A, [here]), hub.add_guest("b", MAC_B, [there])
    for port in (80, 81):
        server.listen(port)
    for protocol in ("tcp", "tcp6"):
        hub.ofctl("add-flow", hub.bridge, f"{protocol},tp_dst=81,actions=drop")
    assert client.ping(there, 30)
    assert client.connects(there, 80, 30)
    assert not client.connects(there, 81, 0.2)
    assert not client.connects(there, 82, 30)


def test_a_socket_belongs_to_its_guest(hub):
    guest = hub.add_guest("a", MAC_A, ["192.0.2.1"])
    with guest.socket(socket.AF_INET, socket.SOCK_DGRAM) as inside:
        inside.bind(("192.0.2.1", 0))
        with (
            pytest.raises(OSError, match="Cannot assign"),
            hub.socket(inside.family, inside.type) as outside,
        ):
            outside.bind(("192.0.2.1", 0))


def test_a_guest_leases_its_address_and_a_stranger_gets_none(hub):
    server = hub.add_guest("dhcp", MAC_B, ["198.51.100.2"])
    server.serve_dhcp({MAC_A: "192.0.2.11"})
    guest = hub.add_guest("a", MAC_A)
    assert guest.lease().address == "192.0.2.11"
    assert server.ping("192.0.2.11", 30)
    with pytest.raises(SandboxError, match="no DHCP lease"):
        hub.add_guest("stranger", "fa:16:3e:00:00:03").lease(timeout=1)
