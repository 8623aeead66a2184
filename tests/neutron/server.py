"""A stand-in for the Neutron server, and a real source and engine without a switch under it."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

from msgspec.structs import replace

from portwright.agent import main as process
from portwright.agent.health import Link
from portwright.neutron.config.stock import Settings
from portwright.neutron.errors import Refused, Unreachable
from portwright.neutron.rpc.objects import OLDEST_VERSIONS
from portwright.neutron.rpc.versions import ObjectVersions
from portwright.neutron.source import Source

from .objects import CONFIG, adapters, hosted


class Server:
    """It refuses the object types and the calls in `refusing`, and fails on the ports there.

    `sent` counts the objects that it has sent in replies, by type.
    """

    def __init__(self, *database, refusing=()):
        self.database = list(database)
        self.refusing = set(refusing)
        self.refusals = 0
        self.away = False
        self.up = set()
        self.reports = []
        self.port_reports = []
        self.asked_if_well = 0
        self.sent = Counter()
        self.topics = {}
        self.versions = ObjectVersions(OLDEST_VERSIONS)

    def push(self, resource, *, deleted=False):
        self.database = [old for old in self.database if old.id != resource.id]
        self.database += [] if deleted else [resource]
        for topic, on_push in self.topics.items():
            if topic.startswith(f"neutron-vo-{resource.type}-"):
                on_push([resource], deleted)

    async def listen(self, topic, receiver):
        self.topics[topic] = receiver

    listen_for_pushes = listen

    async def stop_listening(self, topic):
        del self.topics[topic]

    def on_reconnection(self, callback):
        self.reconnect = callback

    async def report_state(self, state):
        self._answer("report_state")
        self.reports.append(state)
        return "alive"

    async def is_well(self):
        self.asked_if_well += 1
        return not self.away

    async def hosted_ports(self, vnic_type):
        return hosted(self.database)

    async def pull(self, type_, fields=(), changed_since=(), validate_filters=True, **filters):
        self._answer(type_)
        if changed_since and validate_filters:
            raise Refused("InvalidInput")
        found = [r for r in self.database if r.type == type_ and _matches(r, filters)]
        for since in changed_since:
            found = [r for r in found if r.fields.get("updated_at", "") >= since]
        self.sent[type_] += len(found)
        self.versions.saw(found)
        return found

    async def remote_addresses(self, port_id, group):
        self._answer("security_group_info_for_devices")
        members = (r.fields for r in self.database if r.type == "Port" and group in r.groups)
        lists = (m.get(key, ()) for m in members for key in ("fixed_ips", "allowed_address_pairs"))
        addresses = {entry["ip_address"] for entries in lists for entry in entries}
        own = [id_ for r in self.database if r.id == port_id for id_ in r.groups]
        rules = (r.rule for r in self.database if r.fields.get("security_group_id") in own)
        return {
            ethertype: {each for each in addresses if (":" in each) == (ethertype == "IPv6")}
            for ethertype in {rule.ethertype for rule in rules if rule.remote_group_id == group}
        }

    async def tunnel_peers(self, local_ip, tunnel_type="vxlan"):
        self._answer("tunnel_sync")
        return ["192.0.2.2"]

    async def report_ports(self, ids, *, up, refresh):
        self._answer("update_device_list")
        self.port_reports += [(id_, up) for id_ in ids]
        self.up.update(set(ids) - self.refusing if up else ())
        return [id_ for id_ in ids if id_ in self.refusing]

    def _answer(self, subject):
        if self.away:
            raise Unreachable("the broker is away")
        if subject in self.refusing:
            self.refusals += 1
            raise Refused("ValueError")


def _matches(found, filters):
    def values(column):
        value = found.id if column == "id" else found.fields.get(column)
        value = getattr(found.rule, column, value)
        return value if isinstance(value, list) else [value]

    return all(set(values(column)) & set(wanted) for column, wanted in filters.items())


async def until(condition, timeout=20):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.005)


@asynccontextmanager
async def running(folder, server, *features, l2_population=True, alive=True, report_interval=0.02):
    """The engine and the source, once they have the server's state."""
    uplinks = replace(CONFIG.uplinks, l2_population=l2_population)
    paths = {"state_dir": folder, "socket": folder / "s", "ovs_rundir": folder}
    config = replace(CONFIG, uplinks=uplinks, datapath="dummy", **paths)
    loaded, settings = adapters(*features), Settings(report_interval=report_interval)
    server.versions = ObjectVersions(loaded.object_types)
    async with process.opened(config) as engine, asyncio.TaskGroup() as tasks:
        # There is no switch here, so the test says whether one would answer.
        link = Link()
        link.set_error(None if alive else "it hangs")
        engine.reconciler.liveness.check = lambda: link
        source = Source(engine, server, settings, loaded, {"configurations": {}})
        task = tasks.create_task(source.run())
        await until(source.known.is_set)
        yield engine, source
        task.cancel()
