"""Plugging under the real agent: devices that come late, and plugging again under traffic."""

import select
import socket
import threading
import time

import pytest

from portwright.testing import Sandbox, wait_until

from .ports import links

SERVER = "192.0.2.2"


def state(**details):
    def port(id_, number, **fields):
        addresses = [{"ip_address": f"192.0.2.{number}"}]
        own = {"id": id_, "mac_address": f"fa:16:3e:00:00:{number:02}", "fixed_ips": addresses}
        return own | {"network_id": "net", "security_groups": ["udp"], **fields}

    rules = [{"direction": direction, "protocol": "udp"} for direction in ("ingress", "egress")]
    return {
        "networks": [{"id": "net"}],
        "security_groups": [{"id": "udp", "security_group_rules": rules}],
        "ports": [port("a", 11, **{"binding:vif_details": details}), port("b", 2)],
    }


def plug(agent, *arguments):
    result = agent.cli("plug", *arguments)
    assert result.returncode == 0, result.stderr
    return result


def test_a_port_whose_device_is_late_holds_up_no_other(sandbox, agent):
    """LP 2155883: the ofport goes from empty to -1 to a number, as libvirt makes the tap."""
    agent.apply(state(ovs_create_tap=False))
    plug(agent, "a", "--format", "libvirt")
    wait_until(lambda: sandbox.vsctl("get", "Interface", "tapa", "ofport") == "-1", "ofport -1")
    plug(agent, "b", "--format", "qemu")
    agent.wait_for("b", "complete")
    assert agent.port("a")["phase"] == "waiting"

    sandbox.run("ip", "tuntap", "add", "mode", "tap", "name", "tapa")
    assert agent.wait_for("a", "complete")["ofport"] == 32768


def test_plugging_a_running_port_again_loses_nothing(sandbox, agent):
    """LP 2023300 and LP 1670628: the same device, ofport and tag, and every datagram arrives."""
    agent.apply(state())
    server = sandbox.add_guest("b", "fa:16:3e:00:00:02", [f"{SERVER}/24"])
    guest = sandbox.add_guest(None, "fa:16:3e:00:00:99", plug=False)
    guest.run("ip", "link", "delete", "eth0")
    command = ("a", "--netns", guest.namespace)
    plug(agent, *command)
    guest.add_addresses(["192.0.2.11/24"])
    sandbox.vsctl("set", "Port", "tapa", "tag=7")
    for port in "ab":
        agent.wait_for(port, "complete")

    def identity():
        columns = sandbox.vsctl("get", "Interface", "tapa", "_uuid", "ofport")
        return (
            columns,
            sandbox.vsctl("get", "Port", "tapa", "tag"),
            links(sandbox)["tapa"]["ifindex"],
        )

    before, done, sent, received = identity(), threading.Event(), [], []
    with (
        guest.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
        server.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver,
    ):
        receiver.bind((SERVER, 9))
        receiver.settimeout(30)

        def talk():
            while not done.is_set():
                sent.append(str(len(sent)).encode())
                sender.sendto(sent[-1], (SERVER, 9))
                received.append(receiver.recv(100))
                time.sleep(0.001)

        talker = threading.Thread(target=talk)
        talker.start()
        try:
            wait_until(lambda: received, "traffic")
            at_start = len(received)
            assert "already plugged" in plug(agent, *command).stderr
        finally:
            done.set()
            talker.join()
    assert identity() == before
    assert received == sent
    assert len(received) > at_start


@pytest.mark.parametrize("rootless", [False, True])
def test_guests_in_namespaces_are_filtered(rootless):
    given = state()
    web = {"protocol": "tcp", "port_range_min": 80, "port_range_max": 80}
    rules = [{"direction": direction, **web} for direction in ("ingress", "egress")]
    given["security_groups"][0]["security_group_rules"] = rules
    with Sandbox(rootless=rootless) as sandbox:
        agent = sandbox.start_agent()
        agent.apply(given)
        client = sandbox.add_composed_guest("a", "fa:16:3e:00:00:11", ["192.0.2.11"])
        server = sandbox.add_composed_guest("b", "fa:16:3e:00:00:02", [SERVER])
        for port, id_ in ((80, "a"), (81, "b")):
            server.listen(port)
            assert agent.wait_for(id_, "complete")["ofport"] >= 32768
        assert client.connects(SERVER, 80, 30)
        assert not client.connects(SERVER, 81, 0.5)


def test_a_port_whose_device_was_deleted_works_when_it_is_plugged_again(sandbox, agent):
    agent.apply(state())
    server = sandbox.add_guest("b", "fa:16:3e:00:00:02", [f"{SERVER}/24"])
    guest = sandbox.add_guest(None, "fa:16:3e:00:00:99", plug=False)
    for _ in range(2):
        guest.run("ip", "link", "delete", "eth0")
        plug(agent, "a", "--netns", guest.namespace)
    guest.add_addresses(["192.0.2.11/24"])
    with (
        guest.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
        server.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver,
    ):
        receiver.bind((SERVER, 9))

        def arrives():
            sender.sendto(b"again", (SERVER, 9))
            return select.select([receiver], [], [], 0.1)[0]

        wait_until(arrives, "a datagram")
