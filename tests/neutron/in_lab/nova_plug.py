"""Has real Nova plug a bound port, and prints its libvirt XML. Runs in Nova's own environment.

Standard input has the port and its network, as Neutron's API shows them, and the switch's socket.
"""

import json
import sys
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "plug"))

import nova_oracle

# isort: split
import nova.conf
import nova.objects
import nova.privsep
import os_vif
import vif_plug_ovs.privsep
from nova.virt.libvirt.vif import LibvirtGenericVIFDriver

case = json.load(sys.stdin)
nova.conf.CONF([], project="nova", default_config_files=[], default_config_dirs=[])
os_vif.initialize()
nova.conf.CONF.set_override("ovsdb_connection", case["ovsdb"], group="os_vif_ovs")
os_vif.initialize(reset=True)
# The sandbox is root already, so no helper process is needed.
for context in (nova.privsep.sys_admin_pctxt, vif_plug_ovs.privsep.vif_plug):
    context.set_client_mode(False)

flavor = nova.objects.Flavor(vcpus=1, extra_specs={})
instance = nova.objects.Instance(
    uuid=str(uuid.uuid4()), id=1, project_id="t", image_ref="", system_metadata={}, flavor=flavor
)
driver = LibvirtGenericVIFDriver(None)
vif = nova_oracle.build_vif(case["port"], case["network"])
driver.plug(instance, vif)
image = nova.objects.ImageMeta.from_dict({"properties": {"hw_vif_model": "e1000"}})
print(driver.get_config(instance, vif, image, flavor, "qemu").to_xml())
