"""Records the importer's inputs from a real Neutron, with the real `openstack` client.

As root, after `make openstack` has installed the lab: python -m tests.importing.record [FOLDER]
"""

import json
import sys
from pathlib import Path

from lab.cloud import Cloud, tcp

SAMPLES = Path(__file__).with_name("samples")
_OLD_COLUMNS = ("ID", "IP Protocol", "Ethertype", "IP Range", "Port Range", "Remote Security Group")


def icmp(type_=None, code=None, **fields):
    match = {"protocol": "icmp", "port_range_min": type_, "port_range_max": code}
    return {"direction": "ingress", **match, **fields}


def build(cloud):
    """A shop with one of each kind of rule. Returns the id of one rule."""
    api = cloud.api
    network = cloud.network()
    api.update("networks", network["id"], {"name": "shop"})
    offices = api.create("address-groups", {"name": "offices", "addresses": ["198.51.100.0/24"]})
    web = cloud.group(
        tcp(443),
        tcp(443, ethertype="IPv6"),
        tcp(22, remote_address_group_id=offices["id"]),
        tcp(8000, port_range_max=8080, remote_ip_prefix="192.0.2.77/24"),
        {"direction": "ingress", "protocol": "112", "remote_ip_prefix": "10.1.0.0/16"},
        icmp(remote_ip_prefix="10.1.0.0/16"),
        icmp(0),
        icmp(0, 1),
        icmp(3, 4),
        icmp(8, 0),
        icmp(11),
        icmp(128, 0, protocol="ipv6-icmp", ethertype="IPv6"),
        name="web",
    )
    gold = api.create("qos/policies", {"name": "gold"})
    for kind, fields in (
        ("dscp_marking", {"dscp_mark": 26}),
        ("minimum_bandwidth", {"min_kbps": 9}),
    ):
        api.request("POST", f"qos/policies/{gold['id']}/{kind}_rules", {f"{kind}_rule": fields})
    db = cloud.group(name="db")
    rule = cloud.rule(db, tcp(5432, remote_group_id=web["id"]))
    for name, group, host, number in (("web-1", web, "node-1", 11), ("db-1", db, "node-2", 21)):
        fields = {
            "name": name,
            "device_owner": "compute:nova",
            "binding:host_id": host,
            "fixed_ips": [{"ip_address": f"10.1.0.{number}"}],
            "allowed_address_pairs": [{"ip_address": f"10.1.1.{number}"}],
        }
        cloud.port(network, None, [group], **fields)
    return rule["id"]


def record(folder):
    with Cloud() as cloud:
        rule = build(cloud)
        listing = "security group rule list"
        commands = {
            "web.json": "security group show web",
            "web.yaml": "security group show web",
            "db.json": "security group show db",
            "rule.json": f"security group rule show {rule}",
            "rules.csv": listing,
            "rules.json": listing,
            "rules.yaml": listing,
            "db-rules.csv": f"{listing} db",
            "web-1.json": "port show web-1",
            "db-1.yaml": "port show db-1",
            "port-list.csv": "port list --long",
            "shop.json": "network show shop",
            "gold.json": "network qos policy show gold",
            "offices.json": "address group show offices",
        }
        words = {name: command.split() for name, command in commands.items()}
        # The columns that client 4.0 prints without --long.
        chosen = [word for column in _OLD_COLUMNS for word in ("-c", column)]
        words["no-direction.csv"] = [*listing.split(), "db", *chosen]
        for name, command in words.items():
            output = cloud.openstack(*command, "-f", name.rpartition(".")[2])
            (folder / name).write_text(output + "\n")
        for collection in ("networks", "address-groups", "security-groups", "ports"):
            answer = cloud.api.request("GET", collection)
            (folder / f"api-{collection}.json").write_text(json.dumps(answer) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]) if sys.argv[1:] else SAMPLES)
