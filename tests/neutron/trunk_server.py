"""The stand-in for the Neutron server, with the trunk plugin's objects and calls."""

import asyncio

from portwright.features.trunk.neutron import TrunkAdapter
from portwright.testing import Endpoint

from .objects import HERE, binding, group, level, network, port, resource, rule, segment, wire
from .server import Server

TRUNK, BRIDGE = "t", "tbr-t"


class Trunks(TrunkAdapter):
    def enabled(self):
        return True


def address(number):
    high, low = divmod(number, 250)
    return Endpoint(f"fa:16:3e:00:{high:02x}:{low:02x}", f"10.0.{high}.{low}")


def numbered(id_, number, revision=1, **fields):
    end = address(number)
    return port(id_, revision, ip=end.ip, mac_address=end.mac, **fields)


def parent(revision=1, active=HERE, migrating_to=None):
    """It is bound to both hosts of a migration."""
    details = {"bridge_name": BRIDGE}
    profile = {"migrating_to": migrating_to} if migrating_to else {}
    bindings = [binding(active, profile=profile, details=details)]
    bindings += [binding(migrating_to, "INACTIVE", details=details)] if migrating_to else []
    levels = [level(host) for host in (active, migrating_to) if host]
    return numbered("parent", 5000, revision, bindings=bindings, binding_levels=levels)


class TrunkServer(Server):
    """It has one trunk. Subport number 7 is the port `s7`, and only UDP port 7 reaches a port.

    `statuses` are the trunk's, in order, and `bound` the ports that it was asked to bind. It binds
    only while `may_bind` is set.
    """

    def __init__(self, *database, subports=(), host=HERE):
        allow = rule("echo", protocol="udp", port_range_min=7, port_range_max=7)
        super().__init__(network(segments=[segment()]), group(), allow, *database)
        self.statuses, self.bound, self.members, self._revision = [], [], {}, 1
        self.may_bind = asyncio.Event()
        self.may_bind.set()
        self.push(parent(active=host))
        for number in subports:
            self.add(number, host=host)
        self._store_trunk()

    def add(self, number, vlan=None, *, host=None, heard=True):
        self.move(number, host)
        entry = {"port_id": f"s{number}", "trunk_id": TRUNK, "segmentation_type": "vlan"}
        self.members[number] = entry | {"segmentation_id": number if vlan is None else vlan}
        self._changed(self.members[number], heard, deleted=False)

    def remove(self, number, *, heard=True):
        self._changed(self.members.pop(number), heard, deleted=True)

    def move(self, number, host, **changes):
        self._revision += 1
        fields = {"device_owner": "", "bindings": [binding("", vif_type="unbound")]}
        fields = {"device_owner": "trunk:subport"} if host else fields | {"binding_levels": []}
        self.push(numbered(f"s{number}", number, self._revision, host=host, **fields | changes))

    def announce(self, entry, *, deleted):
        for topic, on_push in self.topics.items():
            if topic.startswith("neutron-vo-SubPort-"):
                on_push([resource("SubPort", "", **entry)], deleted)

    def _changed(self, entry, heard, deleted):
        self.statuses.append("DOWN")
        self._store_trunk()
        if heard:
            self.announce(entry, deleted=deleted)

    def _store_trunk(self):
        """Neutron pushes no change of a trunk."""
        self._revision += 1
        entries = self.members.values()
        listed = [wire("SubPort", **entry) for entry in entries]
        self.database = [old for old in self.database if old.type not in ("Trunk", "SubPort")]
        self.database += [resource("SubPort", "", **entry) for entry in entries]
        self.database += [
            resource("Trunk", TRUNK, self._revision, port_id="parent", sub_ports=listed)
        ]

    async def call(self, topic, version, method, arguments, namespace=None):
        assert (topic, version, namespace) == ("trunk", "1.0", "trunk")
        if method == "update_trunk_status":
            return self.statuses.append(arguments["status"])
        self.statuses.append("BUILD")
        await self.may_bind.wait()
        ids = [subport["port_id"] for subport in arguments["subports"]]
        self.bound += ids
        for id_ in ids:
            self.move(int(id_[1:]), HERE)
        return {TRUNK: [{"id": id_} for id_ in ids]}
