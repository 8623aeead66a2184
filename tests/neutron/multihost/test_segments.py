"""Two VLANs of one network on each host, as Neutron's segments plugin allows."""

from lab import STOCK, Cloud, tcp
from portwright.testing import wait_until


def test_two_vlans_of_one_network_reach_a_stock_host_and_share_no_broadcast():
    """LP 1956435, LP 1764738."""
    with Cloud(shared={"DEFAULT": {"service_plugins": "qos,segments"}}) as cloud:
        hosts = stock, ours = cloud.add_host("stock"), cloud.add_host("ours")
        stock.start(STOCK)
        ours.start_portwright()
        cloud.wait_for_agents(stock)
        provider = {"provider:network_type": "vlan", "provider:physical_network": "vlans"}
        network, group = cloud.api.create("networks", provider), cloud.group(tcp(22))
        own = {"network_id": network["id"]}
        second = {"network_type": "vlan", "physical_network": "vlans", "segmentation_id": 300}
        cloud.api.create("segments", own | second)
        pairs = []
        for segment in cloud.api.find("segments", f"network_id={network['id']}"):
            fields = {"cidr": cloud.next_cidr(), "ip_version": 4, "enable_dhcp": False}
            subnet = cloud.api.create("subnets", own | fields | {"segment_id": segment["id"]})
            fixed = [{"subnet_id": subnet["id"]}]
            ports = ((host, cloud.port(network, host, [group], fixed_ips=fixed)) for host in hosts)
            pairs.append([cloud.boot(host, port) for host, port in ports])
        cloud.api.wait_for_status(vm.id for pair in pairs for vm in pair)

        for there, here in pairs:
            for vm in (there, here):
                vm.guest.listen(22)
            wait_until(lambda a=here, b=there: a.guest.connects(b.ip, 22), "the guests to meet")
            assert there.guest.connects(here.ip, 22, timeout=30)
        # A guest takes every address to be on its link, so only the VLANs keep these apart.
        (_, first), others = pairs
        assert not any(first.guest.connects(vm.ip, 22, timeout=1) for vm in others)
