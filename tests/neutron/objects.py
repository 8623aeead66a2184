"""Neutron's objects in the form in which they cross the wire, and a host that is fed with them."""

import json

from portwright.agent.config import Config, UplinkSettings
from portwright.model import State
from portwright.neutron.config.stock import Settings
from portwright.neutron.rpc.objects import EARLY_RULES, HOSTED, MEMBERS, RULES, read_resource
from portwright.neutron.sync.desired_state import Projection

HERE = "here"
CONFIG = Config(host=HERE, uplinks=UplinkSettings({"physnet": "br-ex"}, "192.0.2.1"))


def wire(type_, **fields):
    return {"versioned_object.name": type_, "versioned_object.data": fields}


def resource(type_, id_, revision=1, **fields):
    return read_resource(wire(type_, id=id_, revision_number=revision, **fields))


def segment(id_="segment", **fields):
    return wire(
        "NetworkSegment", id=id_, **{"network_type": "vxlan", "segmentation_id": 7} | fields
    )


def binding(host, status="ACTIVE", vif_type="ovs", profile=None, details=None):
    texts = {"profile": json.dumps(profile or {}), "vif_details": json.dumps(details or {})}
    return wire(
        "PortBinding", host=host, status=status, vif_type=vif_type, vnic_type="normal", **texts
    )


def level(host, on=None, number=0):
    return wire(
        "PortBindingLevel", host=host, level=number, driver="openvswitch", segment=on or segment()
    )


def port(id_, revision=1, host=HERE, groups=("web",), ip="10.0.0.1", **fields):
    usual = {
        "network_id": "net",
        "mac_address": "fa:16:3e:00:00:01",
        "device_owner": "compute:nova",
        "status": "DOWN",
        "fixed_ips": [wire("IPAllocation", ip_address=ip)],
        "security_group_ids": list(groups),
        "bindings": [binding(host)],
        "binding_levels": [level(host)],
    }
    return resource("Port", id_, revision, **usual | fields)


def rule(id_, group="web", **fields):
    fields = {"direction": "ingress", "ethertype": "IPv4"} | fields
    return resource("SecurityGroupRule", id_, security_group_id=group, **fields)


def network(revision=1, **fields):
    return resource("Network", "net", revision, **fields)


def group(id_="web", **fields):
    return resource("SecurityGroup", id_, **fields)


class Host:
    """A projection, its state, and the `database` from which its queries are answered."""

    def __init__(self, *database, **settings):
        self.database = list(database)
        self.projection = Projection(CONFIG, Settings(**settings))
        self.mirror = self.projection.mirror
        self.state = State()
        self.sync()

    def push(self, *resources, deleted=False):
        for new in resources:
            self.database = [
                old for old in self.database if (old.type, old.id) != (new.type, new.id)
            ]
            self.database += [] if deleted else [new]
            self.mirror.push(new, deleted=deleted)

    def sync(self, withhold=()):
        """Answers every query but those of these subjects, and returns the state's change."""
        self.projection.refresh()
        while due := [query for query in self.mirror.due() if query.subject not in withhold]:
            for query in due:
                ticket = self.mirror.ask([query])
                if query.subject == HOSTED:
                    self.mirror.answer_hosted(query, ticket, hosted(self.database))
                else:
                    self.mirror.answer([query], ticket, [r for r in self.database if _in(query, r)])
            self.projection.refresh()
        change = self.projection.change(self.state)
        self.state.apply(change)
        return change


def hosted(database):
    return [r.id for r in database if r.type == "Port" and repr(HERE) in str(r.fields)]


def _in(query, found):
    if query.subject in (RULES, EARLY_RULES):
        of_group = found.fields.get("security_group_id") == query.id
        return of_group and (query.subject == RULES or found.rule.direction == "egress")
    if query.subject == MEMBERS:
        return query.id in found.groups
    if query.subject == "groups":
        return found.type == "SecurityGroup" and found.fields.get("project_id") == query.id
    return (found.type, found.id) == query
