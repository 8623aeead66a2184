"""Asks real Nova for the libvirt XML of bound ports. Runs in Nova's own virtual environment.

Reads a JSON list of cases and prints a JSON list of XML. Nova's look-ups in Neutron and in the
hardware are answered from the case; all that decides the XML is Nova's own code.
"""

import json
import sys
from types import SimpleNamespace
from unittest import mock

import nova.objects

nova.objects.register_all()

import nova.conf  # noqa: E402
import os_vif  # noqa: E402
from nova.network import neutron  # noqa: E402
from nova.virt.libvirt import vif as libvirt_vif  # noqa: E402


def build_vif(port, network):
    api = neutron.API()
    with (
        mock.patch.object(neutron, "get_client"),
        mock.patch.object(api, "_nw_info_get_ips", return_value=[]),
        mock.patch.object(api, "_nw_info_get_subnets", return_value=[]),
        mock.patch.object(api, "_get_physnet_tunneled_info", return_value=(None, False)),
    ):
        port = {"admin_state_up": True, "status": "DOWN", "tenant_id": "t", **port}
        return api._build_vif_model(
            None, None, port, [{"name": "", "tenant_id": "t", **network}], []
        )


def interface(case):
    properties = {"hw_vif_multiqueue_enabled": case["queues"] > 1, "hw_vif_model": case["model"]}
    image = nova.objects.ImageMeta.from_dict({"properties": properties})
    flavor = nova.objects.Flavor(vcpus=case["queues"], extra_specs={})
    instance = nova.objects.Instance(image_ref="", system_metadata={}, flavor=flavor)
    host = SimpleNamespace(get_vdpa_device_path=lambda _: case["vdpa_node"])
    driver = libvirt_vif.LibvirtGenericVIFDriver(host)
    with mock.patch("nova.pci.utils.get_ifname_by_pci_address", return_value=case["vf_device"]):
        vif = build_vif(case["port"], case["network"])
        return driver.get_config(instance, vif, image, flavor, "kvm").to_xml()


if __name__ == "__main__":
    nova.conf.CONF([], project="nova", default_config_files=[], default_config_dirs=[])
    os_vif.objects.register_all()
    json.dump([interface(case) for case in json.load(sys.stdin)], sys.stdout)
