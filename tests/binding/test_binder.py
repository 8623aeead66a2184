import sys

import pytest

from portwright.binding import BadBinding, Binder, BindingSettings, Driver, Host, Unbound
from portwright.model import Network, Port, Scope, SecurityGroup
from portwright.registry import Registry, Unavailable

LOCAL = Network("net")
FLAT = Network("net", network_type="flat", physical_network="lab")
VLAN = Network("net", network_type="vlan", physical_network="lab", segmentation_id=7)
VF = {"pci_slot": "0000:03:00.3"}
EVERYTHING = {
    "sriov_networks": ("lab",),
    "macvtap_interfaces": {"lab": "eth1"},
    "linux_bridges": {"lab": "lan"},
    "vhostuser_dir": "/run/vhost",
}


def bind(network=LOCAL, settings=EVERYTHING, datapath="system", groups=(), **port):
    binder = Binder(Host(BindingSettings(**settings), "br-int", datapath))
    return binder.bind(Port("web-1", "net", "fa:16:3e:00:00:01", **port), network, groups)


@pytest.mark.parametrize(
    ("asked", "driver", "vif_type", "keys"),
    [
        (
            {},
            "ovs",
            "ovs",
            {"port_filter": True, "ovs_hybrid_plug": False, "bridge_name": "br-int"},
        ),
        ({"datapath": "netdev", "settings": {}}, "ovs", "ovs", {"checksum_offload": False}),
        ({"datapath": "netdev"}, "ovs", "vhostuser", {"vhostuser_socket": "/run/vhost/vhuweb-1"}),
        ({"vnic_type": "vdpa", "profile": VF}, "ovs", "ovs", {"port_filter": True}),
        (
            {
                "network": VLAN,
                "vnic_type": "direct",
                "profile": VF | {"capabilities": ["switchdev"]},
            },
            *("ovs", "ovs", {"port_filter": True}),
        ),
        (
            {"network": VLAN, "vnic_type": "direct", "profile": VF},
            *("sriov", "hw_veb", {"vlan": 7, "port_filter": False}),
        ),
        ({"network": FLAT, "vnic_type": "macvtap", "profile": VF}, "sriov", "hw_veb", {"vlan": 0}),
        (
            {"network": VLAN, "vnic_type": "macvtap"},
            *("macvtap", "macvtap", {"macvtap_source": "eth1.7", "physical_interface": "eth1"}),
        ),
        ({"network": FLAT}, "linuxbridge", "bridge", {"bridge_name": "lan"}),
        ({"network": FLAT, "settings": EVERYTHING | {"drivers": ("ovs",)}}, "ovs", "ovs", {}),
    ],
)
def test_the_first_driver_that_can_binds(asked, driver, vif_type, keys):
    binding = bind(**asked)
    assert (binding.driver, binding.vif_type) == (driver, vif_type)
    assert keys.items() <= binding.vif_details.items()
    assert binding.vif_details["bound_drivers"] == {"0": driver}


def test_a_long_interface_still_gives_a_legal_vlan_device():
    settings = {"macvtap_interfaces": {"lab": "enx00e04c680001"}}
    source = bind(VLAN, settings, vnic_type="macvtap").vif_details["macvtap_source"]
    assert len(source) <= 15
    assert source.endswith(".7")


def test_each_driver_says_why_it_declines():
    with pytest.raises(Unbound) as caught:
        bind(VLAN, {}, vnic_type="direct", profile=VF)
    assert list(map(str, caught.value.refusals)) == [
        "sriov: physical network lab is not in sriov_networks",
        "macvtap: binds vnic_type macvtap, not direct",
        "linuxbridge: binds vnic_type normal, not direct",
        "ovs: binding:profile does not list switchdev in its capabilities",
    ]


ON_A_VF = {"network": VLAN, "vnic_type": "direct", "profile": VF}


@pytest.mark.parametrize(
    "guard",
    [
        {"security_groups": ("web",)},
        {"groups": [SecurityGroup("all", apply_to="all")]},
        {"groups": [SecurityGroup("some", apply_to=Scope(networks=("net",)))]},
        {"groups": [SecurityGroup("all", apply_to="all")], "port_security_enabled": False},
        {"security_groups": ("web",), "vif_details": {"port_filter": True}},
        {"security_groups": ("web",), "vif_type": "hw_veb", "vif_details": {"vlan": 1}},
    ],
)
def test_groups_are_not_bypassed_unless_the_operator_allows_it(guard):
    with pytest.raises(Unbound, match="hw_veb cannot filter"):
        bind(**ON_A_VF, **guard)
    allowed = EVERYTHING | {"allow_unfiltered": True}
    assert bind(**ON_A_VF, **guard, settings=allowed).vif_type == "hw_veb"


def test_a_group_for_other_ports_is_no_obstacle():
    groups = [SecurityGroup("unused"), SecurityGroup("some", apply_to=Scope(projects=("x",)))]
    assert bind(**ON_A_VF, groups=groups).vif_type == "hw_veb"


def test_a_port_with_groups_goes_on_to_a_driver_that_filters():
    assert bind(FLAT, security_groups=("web",)).driver == "ovs"


def test_unknown_keys_pass_through_untouched():
    theirs = {"acme": {"lanes": [1, "2", None]}}
    assert bind(vif_details=theirs).vif_details["acme"] == theirs["acme"]
    assert bind(vif_type="tap", vif_details=theirs).vif_details == theirs


def test_what_the_port_has_wrong_is_its_own_error():
    with pytest.raises(BadBinding, match=r"binding:vif_details\.ovs_create_tap"):
        bind(vif_details={"ovs_create_tap": "no"})
    with pytest.raises(BadBinding, match=r"binding:profile\.pci_slot: expected a PCI address"):
        bind(VLAN, vnic_type="direct", profile={"pci_slot": "../../x"})


def test_a_driver_that_is_not_installed_is_passed_over():
    assert bind(settings={"drivers": ("nobody", "ovs")}).driver == "ovs"
    with pytest.raises(Unbound, match="unknown driver 'ovz'; did you mean 'ovs'"):
        bind(settings={"drivers": ("ovz",)})


def test_a_broken_package_is_named(tmp_path, monkeypatch):
    (tmp_path / "x-1.dist-info").mkdir()
    (tmp_path / "x-1.dist-info/METADATA").write_text("Name: x\nVersion: 1\n")
    entries = "[portwright.drivers]\nabsent = no_such_module:X\nwrong = json:loads\n"
    (tmp_path / "x-1.dist-info/entry_points.txt").write_text(entries)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    drivers = Registry("portwright.drivers", Driver, "driver")
    with pytest.raises(Unavailable, match="'absent' does not load: ModuleNotFoundError"):
        drivers.load("absent")
    with pytest.raises(Unavailable, match="'wrong' is not a Driver"):
        drivers.load("wrong")
    assert issubclass(drivers.load("ovs"), Driver)
