"""A folder laid out as sysfs is for a two-port NIC in switchdev mode, with two VFs on each port."""

from portwright.plug import Sysfs


def switchdev_nic(root, port_name="pf{pf}vf{vf}"):
    """Port 0 has 0000:03:00.2 and .3, and port 1 has .4 and .5. Representors are rep<pf>_<vf>."""
    functions, devices = root / "bus/pci/devices", root / "class/net"
    devices.mkdir(parents=True)

    def net_device(function, name, **attributes):
        folder = function / "net" / name
        folder.mkdir(parents=True)
        for attribute, value in attributes.items():
            (folder / attribute).write_text(f"{value}\n")
        (devices / name).symlink_to(folder)

    # Another NIC's representor with the same port name, and a device that is no switch's.
    net_device(functions / "0000:02:00.0", "other", phys_switch_id="ff", phys_port_name="pf0vf1")
    net_device(functions / "0000:01:00.0", "eno1")
    for pf in range(2):
        physical = functions / f"0000:03:00.{pf}"
        switch = "aa" if "{pf}" in port_name else f"a{pf}"
        net_device(physical, f"uplink{pf}", phys_switch_id=switch, phys_port_name=f"p{pf}")
        for vf in range(2):
            number = 2 + 2 * pf + vf
            virtual = functions / f"0000:03:00.{number}"
            net_device(virtual, f"vf{pf}_{vf}")
            (virtual / f"vdpa{number}/vhost-vdpa-{number}").mkdir(parents=True)
            (virtual / "physfn").symlink_to(physical)
            (physical / f"virtfn{vf}").symlink_to(virtual)
            name = port_name.format(pf=pf, vf=vf)
            net_device(physical, f"rep{pf}_{vf}", phys_switch_id=switch, phys_port_name=name)
    return Sysfs(root)
