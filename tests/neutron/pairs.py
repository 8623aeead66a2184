"""Two guests of the lab that can reach each other, which most of its tests start from."""

from lab import tcp, udp
from portwright.testing import wait_until


def boot_pair(cloud, first, second, kind="vxlan"):
    """Boots a guest on each of two hosts, in a group that lets TCP 22 and UDP 5000 in."""
    network, group = cloud.network(kind), cloud.group(tcp(22), udp(5000))
    vms = [cloud.boot(host, cloud.port(network, host, [group])) for host in (first, second)]
    cloud.api.wait_for_status(vm.id for vm in vms)
    for vm in vms:
        vm.guest.listen(22)
        vm.guest.listen(23)
    wait_until(lambda: vms[0].guest.connects(vms[1].ip, 22), "the guests to meet")
    return (*vms, network, group)
