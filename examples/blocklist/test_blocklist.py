"""The installed feature, in the real agent, with real packets."""

import json
from ipaddress import IPv4Address

from portwright.testing import Endpoint, Sandbox, frames, wait_until

VM = Endpoint("fa:16:3e:00:00:01", "192.0.2.1")
GATEWAY = Endpoint("fa:16:3e:00:00:02", "192.0.2.2")
MANY = [str(IPv4Address("100.64.0.0") + 2 * n) for n in range(50_000)]


def state():
    ports = [
        {"id": id_, "network_id": "net", "mac_address": end.mac, "port_security_enabled": False}
        for id_, end in (("vm", VM), ("gateway", GATEWAY))
    ]
    return {"networks": [{"id": "net"}], "ports": ports}


def replace(path, lines):
    path.with_suffix(".new").write_text("\n".join(lines))
    path.with_suffix(".new").replace(path)


def test_the_list_follows_its_file_with_no_restart(tmp_path):
    path = tmp_path / "blocked.txt"
    replace(path, ["# A comment", *MANY])
    settings = f"[extension.blocklist]\npath = {json.dumps(str(path))}\ninterval = 0.1"
    with Sandbox() as box:
        agent = box.start_agent(config=f'extensions = ["blocklist"]\n{settings}')
        agent.apply(state())
        vm, gateway = box.add_wires(["vm", "gateway"])

        def shows(text):
            wait_until(lambda: text in json.dumps(agent.status()["features"]), text, timeout=120)
            agent.wait()
            box.settle()

        def passes(address):
            far = GATEWAY._replace(ip=address)
            out = box.delivered(vm, frames.udp(VM, far, 7)) == {gateway}
            assert out == (box.delivered(gateway, frames.udp(far, VM, 7)) == {vm})
            return out

        shows("50,000 prefixes are blocked")
        assert [passes(a) for a in (MANY[0], MANY[-1], "100.64.0.1")] == [False, False, True]

        replace(path, [*MANY[2:], "100.64.0.1"])
        shows("49,999 prefixes are blocked")
        assert [passes(a) for a in (MANY[0], MANY[-1], "100.64.0.1")] == [True, False, False]
        assert agent.cli("blocklist", "refresh").stdout == "read 49,999 prefixes\n"

        # A bad file is named with its line, and the last good list stays, even over --prune.
        replace(path, ["192.0.2.0/24", "nonsense"])
        agent.apply(state(), prune=True)
        shows("blocked.txt:2")
        assert [passes(a) for a in (MANY[0], MANY[-1])] == [True, False]
