"""Large groups, written straight into the database: the API takes minutes for a thousand rules.

No agent hears of these rows, so seed a group before any port of the agent's host uses it.
"""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv4Network

from .api import Resource
from .controller import Controller

Row = dict[str, object]


def seed_rules(controller: Controller, group: Resource, rules: Iterable[Resource]) -> list[str]:
    """Returns their ids. The rules must all have the same fields."""
    common = {"security_group_id": group["id"], "project_id": group["project_id"]}
    rows: list[Row] = [{"id": str(uuid.uuid4()), "ethertype": "IPv4"} | common | r for r in rules]
    _insert(
        controller, "securitygrouprules", _with_attributes(controller, rows, "security_group_rules")
    )
    return [str(row["id"]) for row in rows]


def seed_ports(
    controller: Controller, network: Resource, group: Resource, count: int
) -> list[Resource]:
    """Unbound ports in a group, as the API would show them. Call it once for a network."""
    subnet = controller.api.find("subnets", f"network_id={network['id']}")[0]
    first = IPv4Network(subnet["cidr"])[-1] - count
    addresses = [first + number for number in range(count)]
    common = {"network_id": network["id"], "project_id": group["project_id"], "name": ""}
    common |= {"admin_state_up": 1, "status": "DOWN", "device_id": "", "device_owner": "compute:x"}
    ports: list[Row] = [
        {"id": str(uuid.uuid4()), "mac_address": f"fa:17:{address.packed.hex(':')}", **common}
        for address in addresses
    ]
    _insert(controller, "ports", _with_attributes(controller, ports, "ports"))
    parts: dict[str, Row] = {
        "securitygroupportbindings": {"security_group_id": group["id"]},
        "portsecuritybindings": {"port_security_enabled": 1},
        "ml2_port_bindings": {"host": "", "vif_type": "unbound"},
    }
    for table, fields in parts.items():
        _insert(controller, table, [{"port_id": port["id"], **fields} for port in ports])
    place = {"subnet_id": subnet["id"], "network_id": network["id"]}
    pairs = list(zip(ports, map(str, addresses), strict=True))
    rows = [{"port_id": port["id"], "ip_address": ip, **place} for port, ip in pairs]
    _insert(controller, "ipallocations", rows)
    return [port | {"fixed_ips": [{"ip_address": ip}]} for port, ip in pairs]


def seed_bindings(controller: Controller, network: Resource, hosts: Mapping[str, str]) -> None:
    """Binds seeded ports, each to the host that `hosts` has for its id, and makes them active."""
    ((segment,),) = controller.sql(
        f"select id from networksegments where network_id = '{network['id']}'"
    )
    details = {"connectivity": "l2", "port_filter": True, "ovs_hybrid_plug": False}
    binding = {"vif_type": "ovs", "vif_details": json.dumps(details)}
    level = {"level": 0, "driver": "openvswitch", "segment_id": segment}
    ids = ", ".join(map(_literal, hosts))
    controller.sql(
        f"delete from ml2_port_bindings where port_id in ({ids});"
        f"update ports set status = 'ACTIVE' where id in ({ids})"
    )
    for table, fields in (("ml2_port_bindings", binding), ("ml2_port_binding_levels", level)):
        rows = [{"port_id": id_, "host": host, **fields} for id_, host in hosts.items()]
        _insert(controller, table, rows)


def _with_attributes(controller: Controller, rows: Sequence[Row], type_: str) -> list[Row]:
    """Every object of Neutron's has a row of standard attributes, with its revision."""
    batch = str(uuid.uuid4())
    attributes: Row = {"resource_type": type_, "description": batch, "revision_number": 0}
    attributes |= dict.fromkeys(("created_at", "updated_at"), "2026-01-01 00:00:00")
    _insert(controller, "standardattributes", [attributes] * len(rows))
    ids = controller.sql(f"select id from standardattributes where description = '{batch}'")
    return [row | {"standard_attr_id": id_} for row, (id_,) in zip(rows, ids, strict=True)]


def _insert(controller: Controller, table: str, rows: Sequence[Row]) -> None:
    columns = list(rows[0])
    values = (", ".join(_literal(row[column]) for column in columns) for row in rows)
    controller.sql(f"insert into {table} ({', '.join(columns)}) values ({'), ('.join(values)})")


def _literal(value: object) -> str:
    return "'" + str(value).replace("\\", "\\\\").replace("'", "''") + "'"
