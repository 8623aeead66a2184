import shutil

import pytest

from portwright.plug import PlugError

from .sysfs_tree import switchdev_nic


@pytest.mark.parametrize("port_name", ["pf{pf}vf{vf}", "c0pf{pf}vf{vf}", "vf{vf}", "{vf}"])
def test_each_function_has_its_own_representor_however_the_driver_names_them(tmp_path, port_name):
    sysfs = switchdev_nic(tmp_path, port_name)
    found = [sysfs.representor(f"0000:03:00.{number}") for number in range(2, 6)]
    assert found == ["rep0_0", "rep0_1", "rep1_0", "rep1_1"]


def test_another_hosts_representor_is_not_taken(tmp_path):
    with pytest.raises(PlugError, match="has no representor"):
        switchdev_nic(tmp_path, "c1pf{pf}vf{vf}").representor("0000:03:00.2")


def test_a_physical_functions_device_is_its_uplink(nic):
    assert nic.parent("0000:03:00.5") == ("0000:03:00.1", 1)
    assert nic.net_device("0000:03:00.1") == "uplink1"


def test_a_vdpa_node_is_found_from_its_function(nic):
    assert nic.vdpa_node("0000:03:00.4") == "/dev/vhost-vdpa-4"
    shutil.rmtree(nic.function("0000:03:00.4") / "vdpa4/vhost-vdpa-4")
    with pytest.raises(PlugError, match="bound to vhost_vdpa"):
        nic.vdpa_node("0000:03:00.4")


@pytest.mark.parametrize(
    ("address", "cause"),
    [("0000:09:00.0", "there is no PCI function"), ("0000:03:00.0", "not a virtual function")],
)
def test_only_a_virtual_function_has_a_representor(nic, address, cause):
    with pytest.raises(PlugError, match=cause):
        nic.representor(address)


def test_a_nic_in_legacy_mode_is_named(nic):
    (nic.root / "class/net/uplink0/phys_switch_id").unlink()
    with pytest.raises(PlugError, match="uplink0 is not in switchdev mode"):
        nic.representor("0000:03:00.2")
