import pytest

from portwright.binding import BadBinding, UnknownVifType, device_name, read_details


@pytest.mark.parametrize(
    ("vif_type", "details", "message"),
    [
        ("ovs", {"ovs_hybrid_plug": "false"}, "ovs_hybrid_plug: expected bool, got str"),
        ("ovs", {"port_filter": 1}, "port_filter: expected bool, got int"),
        ("ovs", {"bridge_name": "a" * 16}, "bridge_name: expected a device name"),
        ("ovs", {"bridge_name": "br0\n"}, "bridge_name: expected a device name"),
        ("ovs", {"device_suffix": "a/b"}, "device_suffix: expected at most 11"),
        ("vhostuser", {}, "vhostuser_socket: is required"),
        ("vhostuser", {"vhostuser_socket": "sock"}, "vhostuser_socket: expected the absolute path"),
        ("vhostuser", {"vhostuser_socket": "/a\x1b[2J"}, "vhostuser_socket: expected the absolute"),
        ("vhostuser", {"vhostuser_socket": "/" + "é" * 60}, "vhostuser_socket is longer than 107"),
        ("vhostuser", {"vhostuser_socket": "/s", "vhostuser_mode": "both"}, "vhostuser_mode: "),
        ("hw_veb", {}, "vlan: is required"),
        ("hw_veb", {"vlan": 4095}, "vlan: expected int <= 4094"),
        ("hw_veb", {"vlan": "4095"}, "vlan: expected a VLAN id"),
        ("hw_veb", {"vlan": True}, "vlan: expected"),
        ("macvtap", {"macvtap_source": "a", "macvtap_mode": "vepa"}, "physical_interface: is req"),
    ],
)
def test_a_missing_or_mistyped_key_is_named(vif_type, details, message):
    with pytest.raises(BadBinding, match=rf"^binding:vif_details(\.|: ){message}"):
        read_details(vif_type, details)


def test_an_unknown_type_suggests_the_nearest():
    with pytest.raises(UnknownVifType, match="'vhost-user'; did you mean 'vhostuser'"):
        read_details("vhost-user", {})


def test_a_vlan_may_be_text_as_neutron_sends_it():
    assert read_details("hw_veb", {"vlan": "4094", "theirs": [{}]}).vlan == "4094"


def test_a_device_has_novas_name_unless_the_kernel_would_refuse_it():
    assert device_name("tap", "0a1b2c3d-4e5f-4a6b") == "tap0a1b2c3d-4e"
    names = {device_name("tap", id_) for id_ in ("a/b", "a:b", "a b", "a%d", "é", "a\n")}
    assert len(names) == 6
    assert all(len(name) == 14 and name.isalnum() and name.isascii() for name in names)
