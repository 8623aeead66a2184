"""Neutron's objects in the form in which they cross the wire, and a host that is fed with them."""

import json

from portwright.agent.config import Config, UplinkSettings
from portwright.model import State
from portwright.neutron.adapter.registry import Adapters
from portwright.neutron.config.stock import Settings
from portwright.neutron.rpc.objects import (
    EARLY,
    HOSTED,
    IN_GROUP,
    OF_GROUP,
    STATELESS,
    read_resource,
)
from portwright.neutron.sync.desired_state import DesiredState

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


def adapters(*kinds, **stock):
    """Each of these adapter classes as a feature of its own, with its extension listed."""
    names = [kind.extension for kind in kinds]
    stock = {("DEFAULT", "host"): HERE, ("agent", "extensions"): names} | stock
    return Adapters({kind.__name__: kind for kind in kinds}, stock)


class Host:
    """A host's desired state, its engine's `state`, and the `database` that answers its queries."""

    def __init__(self, *database, features=(), **settings):
        self.database = list(database)
        self.state = State()
        self.refusing = set()
        self._arguments = Settings(**settings), features
        self.restart()
        self.sync()

    def restart(self):
        settings, features = self._arguments
        self.desired = DesiredState(CONFIG, settings, adapters(*features))
        self.cache = self.desired.cache
        self.asked = []

    def push(self, *resources, deleted=False, lost=False):
        for new in resources:
            self.database = [
                old for old in self.database if (old.type, old.id) != (new.type, new.id)
            ]
            self.database += [] if deleted else [new]
            if not lost:
                self.desired.push(new, deleted=deleted)

    def sync(self, withhold=()):
        """Answers every query but those of these types or columns. Returns the state's change."""
        self.desired.update()
        while due := [q for q in self.cache.due() if {q.type, q.column}.isdisjoint(withhold)]:
            for query in due:
                self._answer(query)
            self.desired.update()
        change = self.desired.change(self.state)
        self.state.apply(change)
        return change

    def _answer(self, query):
        self.asked.append(query)
        ticket = self.cache.ask([query])
        if query in self.refusing:
            self.cache.refuse(query, ticket, "ValueError")
        elif query.column == HOSTED:
            self.cache.answer_hosted(query, ticket, hosted(self.database))
        else:
            self.cache.answer([query], ticket, [r for r in self.database if _in(query, r)])


def hosted(database):
    return [r.id for r in database if r.type == "Port" and repr(HERE) in str(r.fields)]


def _in(query, found):
    if query.type != found.type:
        return False
    if query.column == EARLY:
        return found.fields[OF_GROUP] == query.value and found.rule.direction == "egress"
    if query.column == STATELESS:
        return found.id == query.value and found.fields.get("stateful") is False
    if query.column == IN_GROUP:
        return query.value in found.groups
    return (found.id if query.column == "id" else found.fields.get(query.column)) == query.value
