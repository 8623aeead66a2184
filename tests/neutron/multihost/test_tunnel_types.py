"""Each tunnel type between a stock host and one of ours, over IPv6. `test_dvr` has IPv4."""

from lab import STOCK, Cloud, tcp
from lab.processes import merged
from portwright.testing import wait_until

TYPES = ("vxlan", "gre", "geneve")
ALL_TUNNELS = {
    "ml2": {"type_drivers": ",".join(("local", "flat", "vlan", *TYPES))},
    "ml2_type_gre": {"tunnel_id_ranges": "1000:1999"},
    "ml2_type_geneve": {"vni_ranges": "1000:1999"},
    "agent": {"tunnel_types": ",".join(TYPES)},
}
OVER_IPV6 = {"ml2": {"overlay_ip_version": 6}, "agent": {"tunnel_csum": True, "dscp": 26}}


def test_each_type_reaches_a_stock_host_over_ipv6():
    """LP 1904564, LP 1917448."""
    with Cloud(shared=merged(ALL_TUNNELS, OVER_IPV6)) as cloud:
        hosts = stock, ours = cloud.add_host("stock"), cloud.add_host("ours")
        for host in hosts:
            host.use_ipv6_underlay()
        stock.start(STOCK)
        ours.start_portwright()
        cloud.wait_for_agents(stock)
        group, pairs = cloud.group(tcp(22)), []
        for kind in TYPES:
            network = cloud.network(kind)
            pairs.append([cloud.boot(host, cloud.port(network, host, [group])) for host in hosts])
        cloud.api.wait_for_status(vm.id for pair in pairs for vm in pair)

        for kind, pair in zip(TYPES, pairs, strict=True):
            for source, target in (pair, pair[::-1]):
                target.guest.listen(22)
                target.guest.listen(23)
                wait_until(lambda s=source, t=target: s.guest.connects(t.ip, 22), f"{kind} to pass")
                assert not source.guest.connects(target.ip, 23, timeout=0.5)
        assert "Traceback" not in ours.agent.log
