"""Plugs and unplugs the ports of one libvirt domain."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec

from portwright.agent.config import Config, load_config
from portwright.binding import BadBinding, device_name
from portwright.cli.client import Client
from portwright.cli.errors import CommandError, Failed
from portwright.cli.vifs import compose_from_answer, naming
from portwright.model import Port
from portwright.plug import (
    Journal,
    Machine,
    Misfit,
    NetDevice,
    Options,
    OvsInterface,
    Plug,
    PlugError,
    Sysfs,
    Vif,
    compose,
)

from .domain import Domain, Nic

_TIMEOUT = 120.0
_POLL_INTERVAL = 0.01


def expect_running_guest(domain: Domain) -> None:
    """Notes that the domain's next start resumes a guest. `prepare` is not told so itself."""
    note = _note(load_config(None), domain)
    note.parent.mkdir(exist_ok=True)
    note.touch()


def plug_domain(domain: Domain, candidates: Sequence[dict[str, Any]]) -> None:
    """Plugs the NICs that are ports. `candidates` are the agent's ports with one of their MACs.

    After a failure libvirt calls `release`, which unplugs those that were done.
    """
    config = load_config(None)
    journal, machine = Journal(config.state_dir / "plugs"), Machine(config.ovs_rundir)
    note = _note(config, domain)
    is_running = note.exists()
    note.unlink(missing_ok=True)
    plugs = [plug for nic in domain.nics if (plug := _port_of(nic, candidates))]
    for plug in plugs:
        with naming(plug.vif.port.id):
            asyncio.run(_plug(plug, journal, machine))
    # A booting guest can do with its provider rules. One that runs has connections to keep.
    for plug in plugs if is_running else ():
        if any(isinstance(step, OvsInterface) and not step.awaited for step in plug.steps):
            _wait_for_rules(Client(config.socket), plug.vif.port.id)


def unplug_domain(domain: Domain) -> None:
    """Needs only the journal, so it works while the agent is away and after a port is deleted."""
    config = load_config(None)
    journal, machine = Journal(config.state_dir / "plugs"), Machine(config.ovs_rundir)
    errors = []
    for vif in journal.plugged():
        for nic in _nics_on(vif, domain):
            try:
                # A domain that was refused another's device is released too.
                if not asyncio.run(_is_in_use(nic.device, machine)):
                    asyncio.run(journal.unplug(vif.port.id, machine))
            except PlugError as error:
                errors.append(f"port '{vif.port.id}': {error}")
    if errors:
        raise Failed("; ".join(errors))


def _note(config: Config, domain: Domain) -> Path:
    return config.socket.with_name("resuming") / str(UUID(domain.uuid))


def _port_of(nic: Nic, candidates: Sequence[dict[str, Any]]) -> Plug | None:
    """Networks may share a MAC, and so may a stranger's NIC. The device tells them apart."""
    for answer in candidates:
        if answer["port"]["mac_address"] != nic.mac:
            continue
        try:
            plug = compose_from_answer(answer, Options(queues=nic.queues), Sysfs())
        except CommandError:
            # Without a binding, only the device's name says that the NIC is meant for the port.
            port = msgspec.convert(answer["port"], Port)
            suffix = str(port.vif_details.get("device_suffix") or port.id)
            if nic.device in (device_name("tap", suffix), device_name("vhu", suffix)):
                raise
        else:
            if nic.is_rendered_as(plug.config.text):
                return plug
    return None


def _nics_on(vif: Vif, domain: Domain) -> Iterator[Nic]:
    for nic in domain.nics:
        if nic.mac == vif.port.mac_address and vif.options.vnic_edge == "libvirt":
            try:
                is_same = nic.is_rendered_as(compose(vif).config.text)
            except (BadBinding, Misfit, PlugError):  # A vendor's package is gone.
                is_same = True
            if is_same:
                yield nic


async def _plug(plug: Plug, journal: Journal, machine: Machine) -> None:
    if isinstance(end := plug.host_end, NetDevice) and await _is_in_use(end.name, machine):
        raise PlugError(f"another guest is using {end.name}")
    if journal.is_plugged_otherwise(plug):
        await journal.unplug(plug.vif.port.id, machine)
    await journal.plug(plug, machine)


async def _is_in_use(device: str, machine: Machine) -> bool:
    """A tap has a carrier for just as long as a hypervisor holds it open."""
    async with machine.connected():
        link = await machine.links.find(device) if device else None
    return link is not None and link.carrier


def _wait_for_rules(agent: Client, port_id: str) -> None:
    deadline = time.monotonic() + _TIMEOUT
    while True:
        status = agent.get("/v1/status", port=port_id)
        if status["phase"] in ("complete", "down", "external"):
            return
        if status["phase"] == "error" or time.monotonic() > deadline:
            raise Failed(f"port '{port_id}' is not ready for a running guest: {status['cause']}")
        time.sleep(_POLL_INTERVAL)
