"""A VXLAN network of any size as Neutron tells of it, and the messages that add one more to it.

All of its remote ports are in a group that the local port's rule names. Run as a program beside a
switch, with CONFIG DATAPATH PORTS PEERS REPEATS, this prints the agent's CPU seconds and written
bytes for each kind of change. The benchmark's `remote-ports` row does that.
"""

import asyncio
import json
import re
import sys
import time
from dataclasses import replace
from ipaddress import IPv4Address
from pathlib import Path

from portwright.agent import main as process
from portwright.agent.config import load_config
from portwright.agent.dataplane.tunnels import FdbEntry
from portwright.neutron.config.stock import Settings
from portwright.neutron.source import Source

from .objects import HERE, adapters, group, network, port, rule
from .server import Server, until

CHANGES = ("Remote port", "Local port", "Member", "Peer")
_FLOOD = ["00:00:00:00:00:00", "0.0.0.0"]


class LargeNetwork(Server):
    """A stand-in server with `ports` remote ports on `peers` hosts."""

    def __init__(self, ports, peers):
        members = (_port(number, f"h{number % peers}") for number in range(1, ports + 1))
        named = rule("named", remote_group_id="web")
        super().__init__(network(), group(), named, _port(0, HERE), *members)
        self._ports, self._peers = ports, peers

    async def tunnel_peers(self, local_ip, tunnel_type):
        return [_vtep(number) for number in range(self._peers)]

    async def send_table(self, engine):
        table = {_vtep(number): [_FLOOD] for number in range(self._peers)}
        for number in range(1, self._ports + 1):
            table[_vtep(number % self._peers)].append(_addresses(number))
        self._add_entries(table)
        await until(lambda: len(engine.tunnel_entries) == self._ports + 2 * self._peers, 300)

    async def add(self, change, engine):
        """Sends what Neutron would for one of `CHANGES`, and waits until the engine has it."""
        self._ports += 1
        number, peer = self._ports, self._peers if change == "Peer" else 0
        host = HERE if change == "Local port" else f"h{peer}"
        is_stored = change in ("Local port", "Member")
        new = _port(number, host, groups=["web" if is_stored else "other"])
        # `push` would also walk the stand-in's database, and that is no work of the agent's.
        (on_push,) = (on for topic, on in self.topics.items() if "-vo-Port-" in topic)
        on_push([new], False)
        if change == "Peer":
            self._peers += 1
            notice = {"tunnel_type": "vxlan", "tunnel_ip": _vtep(peer)}
            self.topics["q-agent-notifier-tunnel-update"]["tunnel_update"](notice)
        if host != HERE:
            self._add_entries({_vtep(peer): [_addresses(number), *[_FLOOD] * bool(peer)]})
            entry = FdbEntry("net", _vtep(peer), *_addresses(number))
            await until(lambda: entry in engine.tunnel_entries)
        await until(lambda: (new.id in engine.state.ports) == is_stored)

    def _add_entries(self, table):
        cast = self.topics["q-agent-notifier-l2population-update"]["add_fdb_entries"]
        cast({"fdb_entries": {"net": {"ports": table}}})


def _vtep(number):
    return str(IPv4Address("198.18.0.1") + number)


def _addresses(number):
    return ["fa:16:3e:" + number.to_bytes(3).hex(":"), str(IPv4Address("10.0.0.1") + number)]


def _port(number, host, groups=("web",)):
    mac, ip = _addresses(number)
    made = port(f"port-{number}", host=host, groups=groups, ip=ip, mac_address=mac)
    return replace(made, version=(1, 7))


def _used():
    (written,) = re.findall(r"wchar: (\d+)", Path("/proc/self/io").read_text())
    return time.process_time(), int(written)


async def _measure(config, server, repeats):
    async with process.opened(config) as engine, asyncio.TaskGroup() as tasks:
        source = Source(engine, server, Settings(), adapters(), {"configurations": {}})
        running = [tasks.create_task(source.run())]
        await source.known.wait()
        await server.send_table(engine)
        running.append(tasks.create_task(engine.run()))
        await engine.in_control.wait()
        await engine.settled()
        costs = {}
        for change in CHANGES:
            before = _used()
            for _ in range(repeats):
                await server.add(change, engine)
                await engine.settled()
            costs[change] = [now - then for now, then in zip(_used(), before, strict=True)]
        for task in running:
            task.cancel()
    return costs


async def _main(path, datapath, *numbers):
    ports, peers, repeats = map(int, numbers)
    config, server = load_config(Path(path), datapath=datapath), LargeNetwork(ports, peers)
    # Closing the store empties its log, which would otherwise be copied during some change.
    await _measure(config, server, 0)
    print(json.dumps(await _measure(config, server, repeats)))


if __name__ == "__main__":
    process.run(lambda: _main(*sys.argv[1:]))
