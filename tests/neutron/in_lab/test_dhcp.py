"""A cloud that runs no DHCP agent, as the stock `dhcp` extension is meant for."""

from lab import Cloud
from portwright.testing import Endpoint, frames, wait_until
from tests.features.dhcp import messages as m
from tests.features.dhcp.messages import packed


def test_a_guest_is_leased_and_its_port_goes_active_with_no_dhcp_agent():
    shared = {"DEFAULT": {"enable_traditional_dhcp": False, "dhcp_lease_duration": 600}}
    with Cloud(shared=shared) as cloud:
        host, api = cloud.add_host(), cloud.api
        host.settings["agent"]["extensions"] = "dhcp"
        host.start_portwright()
        cloud.wait_for_agents(host)
        network = cloud.network(dhcp=True)
        six = {"cidr": "2001:db8::/64", "ip_version": 6, "ipv6_address_mode": "dhcpv6-stateful"}
        api.create("subnets", {"network_id": network["id"], "dns_nameservers": ["::"], **six})
        groups = [cloud.group()]

        def addresses(port):
            return sorted(
                (fixed["ip_address"] for fixed in port["fixed_ips"]), key=lambda a: ":" in a
            )

        vm = cloud.boot(host, cloud.port(network, host, groups), dhcp=True)
        assert vm.guest.lease(120).address == addresses(vm.port)[0]
        api.wait_for_status([vm.id])

        boot = [{"opt_name": "bootfile-name", "opt_value": "pxelinux.0"}]
        port = cloud.port(network, host, groups, extra_dhcp_opts=boot)
        wire = host.box.add_wire(port["id"], plug=False)
        host.plug([(wire.name, port)])
        api.wait_for_status([port["id"]])
        four, six = (Endpoint(port["mac_address"], address) for address in addresses(port))

        def ask(request):
            wire.drain()
            wire.send(request)
            mac = bytes.fromhex("fa163e000000")
            return wait_until(lambda: (f := wire.receive(1)) and f[6:12] == mac and f, "an answer")

        def offer():
            return m.reply4(ask(frames.dhcp_discover(four)))

        offered, gateway = offer(), packed("10.1.0.1")
        assert (offered.address, offered.file) == (four.ip, b"pxelinux.0")
        expected = {
            1: packed("255.255.0.0"),
            3: gateway,
            12: f"host-{four.ip.replace('.', '-')}.openstacklocal".encode(),
            15: b"openstacklocal",
            26: network["mtu"].to_bytes(2),
            51: (600).to_bytes(4),
            54: gateway,
            121: bytes([32, 169, 254, 169, 254]) + gateway + b"\0" + gateway,
        }
        assert {code: offered.options.get(code) for code in expected} == expected
        advertised = m.reply6(ask(m.request6(six, m.SOLICIT, m.association())))
        assert (advertised.lifetimes, 23 in advertised.options) == ({six.ip: 600}, False)

        changed = {"gateway_ip": None, "dns_nameservers": ["10.1.0.53"]}
        api.update("subnets", network["subnets"][0], changed)
        wait_until(lambda: offer().options.get(6) == packed("10.1.0.53"), "the subnet's change")
        assert 3 not in offer().options
        api.update("ports", port["id"], {"extra_dhcp_opts": [boot[0] | {"opt_value": "other"}]})
        wait_until(lambda: offer().file == b"other", "the port's change")
        assert "Traceback" not in host.agent.log
