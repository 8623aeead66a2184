"""The drill's faults. Each breaks one connection, yields its cause, and then undoes the damage."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from lab import PORTWRIGHT, Host, tcp
from portwright.testing import wait_until

from .site import Connection, Site, blocklist_file, policy_file


@contextmanager
def missing_ingress_rule(site: Site, connection: Connection) -> Iterator[str]:
    _delete_rule(site, site.servers["id"], f"port_range_min={connection.port}")
    yield "No ingress rule of the server's group allows that port."
    _allow_service(site, connection)


@contextmanager
def missing_egress_rule(site: Site, connection: Connection) -> Iterator[str]:
    _delete_rule(site, site.clients["id"], "direction=egress&ethertype=IPv4")
    yield "No egress rule of the client's group allows IPv4."
    site.cloud.rule(site.clients, {"direction": "egress"})


@contextmanager
def operators_deny(site: Site, connection: Connection) -> Iterator[str]:
    host = connection.server_host
    rule = tcp(connection.port, action="deny")
    group = {"id": "audit", "tier": "hardening", "apply_to": "all", "security_group_rules": [rule]}
    _reload_policy(host, [group])
    yield f"A rule in the operator's policy file on host {host.name} denies that port."
    _reload_policy(host, [])


@contextmanager
def spoofed_source(site: Site, connection: Connection) -> Iterator[str]:
    client = connection.client
    connection.source = ".".join([*client.ip.split(".")[:2], "255", "200"])
    client.guest.add_addresses([connection.source])
    yield f"The client sends from {connection.source}, which is not its port's address."
    connection.source = client.ip


@contextmanager
def disabled_port(site: Site, connection: Connection) -> Iterator[str]:
    site.cloud.api.update("ports", connection.server.id, {"admin_state_up": False})
    yield "The server's port is administratively down."
    site.cloud.api.update("ports", connection.server.id, {"admin_state_up": True})


@contextmanager
def unplugged_guest(site: Site, connection: Connection) -> Iterator[str]:
    server = connection.server
    server.guest.unplug()
    site.cloud.api.wait_for_status([server.id], "DOWN")
    yield "The server's device is not on the bridge, as when its VM is stopped."
    connection.server_host.plug([(server.guest.name, server.port)])


@contextmanager
def cut_underlay(site: Site, connection: Connection) -> Iterator[str]:
    _set_cable(site, connection.server_host, "underlay", "down")
    yield f"The underlay cable of host {connection.server_host.name} is cut."
    _set_cable(site, connection.server_host, "underlay", "up")


@contextmanager
def wrong_mtu(site: Site, connection: Connection) -> Iterator[str]:
    _set_cable(site, connection.server_host, "underlay", "mtu 1400")
    yield "A port of the underlay's switch has an MTU of 1400, and the tunnels need 1500."
    _set_cable(site, connection.server_host, "underlay", "mtu 1500")


@contextmanager
def lost_broker(site: Site, connection: Connection) -> Iterator[str]:
    host = connection.server_host
    _delete_rule(site, site.servers["id"], f"port_range_min={connection.port}")
    wait_until(lambda: not connection.works(), "the rule to go")
    _set_cable(site, host, "management", "down")
    _allow_service(site, connection)
    host.daemons.wait(lambda: not host.agent.status()["source"]["connected"], "an outage", 0.5)
    yield f"Host {host.name} has lost the broker, so it has not heard of the rule that allows this."
    _set_cable(site, host, "management", "up")
    host.daemons.wait(lambda: host.agent.status()["source"]["in_sync"], "the broker", 0.5)


@contextmanager
def extensions_drop(site: Site, connection: Connection) -> Iterator[str]:
    host = connection.server_host
    blocklist_file(host).write_text(connection.client.ip)
    yield f"The blocklist extension on host {host.name} drops the client's address."
    blocklist_file(host).write_text("")


FAULTS = (
    missing_ingress_rule,
    missing_egress_rule,
    operators_deny,
    spoofed_source,
    disabled_port,
    unplugged_guest,
    cut_underlay,
    wrong_mtu,
    lost_broker,
    extensions_drop,
)


def _delete_rule(site: Site, group: str, query: str) -> None:
    (rule,) = site.cloud.api.find("security-group-rules", f"security_group_id={group}&{query}")
    site.cloud.api.delete("security-group-rules", rule["id"])


def _allow_service(site: Site, connection: Connection) -> None:
    site.cloud.rule(site.servers, tcp(connection.port, remote_group_id=site.clients["id"]))


def _reload_policy(host: Host, groups: list[object]) -> None:
    policy_file(host).write_text(json.dumps({"security_groups": groups}))
    host.daemons.signal(PORTWRIGHT, signal.SIGHUP)


def _set_cable(site: Site, host: Host, cable: str, setting: str) -> None:
    """Changes the cable's far end, which the host cannot see."""
    site.cloud.controller.namespace.ip([f"link set {cable}{host.number} {setting}"])
