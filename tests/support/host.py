"""A real agent and switch, with one wire for each port and the ports known by their ids."""

import json

from portwright.testing import wait_until
from tests.support.states import NUMBERS, router, state


class Host:
    """By default its wires are `a` to `d` and `router`, all plugged."""

    def __init__(self, box, *flags, config=None, ports=tuple(NUMBERS), plug=True):
        self.box = box
        self.agent = box.start_agent(*flags, config=config)
        self.wires = dict(zip(ports, box.add_wires(ports, plug=plug), strict=True))

    def load(self, *objects, salvage=False):
        """Starts afresh: only these objects and the router, and no connections."""
        self.load_state(state(router(), *objects), salvage=salvage)

    def load_state(self, document, salvage=False):
        self.agent.request("POST", f"/v1/apply?prune=1&wait=1&salvage={salvage:d}", document)
        self.box.appctl("dpctl/flush-conntrack")
        self.settle()

    def change(self, *objects, salvage=False):
        """Adds or replaces objects. With `salvage`, errors and all, as from Neutron."""
        self.agent.request("POST", f"/v1/apply?wait=1&salvage={salvage:d}", state(*objects))
        self.settle()

    def settle(self):
        """Waits until the switch has the whole state, for every plugged port."""
        wait_until(self._knows_every_device, "the agent to see the devices")
        self.agent.wait()
        self.box.settle()

    def _knows_every_device(self):
        status = self.agent.status()
        listing = self.box.vsctl(
            "--format=json", "--columns=name,ofport,external_ids", "list", "Interface"
        )
        rows = (
            (dict(ids[1]).get("iface-id"), n)
            for name, n, ids in json.loads(listing)["data"]
            if not name.startswith(("tpt-", "spt-"))  # These ends are on a trunk's own bridge.
        )
        plugged = {(id_, n) for id_, n in rows if id_ not in (None, *status["unknown_devices"])}
        return plugged == {(p["id"], p["ofport"]) for p in status["ports"] if p["ofport"]}

    def send(self, sender, frames):
        """The ids of the ports that receive it."""
        return self.send_each([(sender, frames)])[0]

    def send_each(self, probes):
        found = self.box.delivered_each((self.wires[id_], frames) for id_, frames in probes)
        return [{wire.port_id for wire in wires} for wires in found]

    def exchange_bytes(self, sender, frames):
        """All that any port receives, as it arrives."""
        received = self.box.exchange(self.wires[sender], frames)
        return [frame for arrivals in received.values() for frame in arrivals]

    def passes(self, sender, frames):
        return bool(self.send(sender, frames))

    def explain(self, port, direction, protocol, remote, **more):
        question = {"port": port, "direction": direction, "protocol": protocol, "remote": remote}
        return self.agent.request("POST", "/v1/explain", question | more)
