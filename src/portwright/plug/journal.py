"""Remembers how each port was plugged, so that unplugging needs neither the agent nor the port.

An entry is written before the first change and deleted after the last, so whatever a crash leaves
on the host has one. One lock makes all plugging on the host take turns.
"""

import asyncio
import dataclasses
import fcntl
import hashlib
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from portwright.binding import BadBinding, Binding, BindingSettings, Host
from portwright.model import Network, Port
from portwright.registry import Unavailable

from .composition import Plug, as_steps, blaming, compose
from .errors import Misfit, PlugError
from .machine import Machine
from .parts import TRANSPORTS
from .steps.links import Link
from .steps.ovs import OvsInterface, answering
from .sysfs import Sysfs
from .transaction import Step, plug, unplug
from .vif import Options, Vif


class _PlugNote(Struct, frozen=True):
    """The note of one plug: all that it takes to work out its steps again."""

    port: Port
    network: Network
    binding: Binding
    options: Options
    bridge: str
    holds: str

    @property
    def shape(self) -> tuple[object, ...]:
        """What cannot change without taking the devices down."""
        options = replace(self.options, model=None, queues=self.options.queues > 1)
        port = self.port.mac_address, self.port.vnic_type, self.port.profile
        return self.binding, options, port, self.holds


class Journal:
    """Plugging and unplugging by port id, with entries in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    async def plug(self, composed: Plug, machine: Machine) -> list[str]:
        """Plugs a port, and says what changed. Refuses one that is plugged in another way."""
        entry, path = _note_of(composed), self._path(composed.vif.port.id)
        async with self._turn():
            old = _read(path)
            if old and old.shape != entry.shape:
                raise PlugError(
                    f"it is plugged in another way (transport {old.options.transport}, "
                    f"VNIC edge {old.options.vnic_edge}, queues {old.options.queues}), "
                    "or with another binding, MAC, user or namespace; unplug it first"
                )
            if old is None:
                self._refuse_shared(entry.holds)
                _write(path, entry)
            try:
                return await plug(composed.steps, machine)
            except PlugError as error:
                if old is None and error.undone:
                    path.unlink()
                raise

    async def unplug(self, port_id: str, machine: Machine) -> list[str] | None:
        """Unplugs a port, and says what went. None: the port has no entry."""
        path = self._path(port_id)
        async with self._turn():
            if (entry := _read(path)) is None:
                return None
            vif = _as_vif(entry)
            try:
                steps, remarks = compose(vif).steps, []
            except (BadBinding, Misfit, PlugError) as error:
                steps = await _steps_by_marks(vif, machine)
                remarks = [f"leave anything else that the broken part made: {error}"]
            removed = await unplug(steps, machine)
            path.unlink()
            return removed + remarks

    def plugged(self) -> list[Vif]:
        """The ports that have been plugged and not unplugged, as they were then."""
        return [_as_vif(entry) for entry in self._entries()]

    def is_plugged_otherwise(self, composed: Plug) -> bool:
        """Whether `plug` would refuse the port until it is unplugged."""
        old = _read(self._path(composed.vif.port.id))
        return old is not None and old.shape != _note_of(composed).shape

    def _entries(self) -> Iterator[_PlugNote]:
        return filter(None, map(_read, self._directory.glob("*.json")))

    def _refuse_shared(self, holds: str) -> None:
        for other in self._entries():
            if other.holds == holds:
                hint = "; give one a device_suffix in binding:vif_details"
                raise PlugError(
                    f"{holds} is held by port '{other.port.id}'{hint * holds.startswith('device')}"
                )

    def _path(self, port_id: str) -> Path:
        digest = hashlib.sha256(port_id.encode(errors="surrogateescape")).hexdigest()
        return self._directory / f"{digest[:32]}.json"

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (self._directory / "lock").open("w") as lock:
                # In a thread, as another task of this loop may be the holder.
                await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise PlugError(f"{error.filename or self._directory}: {error.strerror}") from error


class _Forgiving(Sysfs):
    """A sysfs in which every name can be found.

    The hardware may be gone by now. Only the hypervisor's configuration needed these names.
    """

    def net_device(self, address: str) -> str:
        return address

    def vdpa_node(self, address: str) -> str:
        return address


def _note_of(composed: Plug) -> _PlugNote:
    vif, holds = composed.vif, composed.host_end.identity
    options = replace(vif.options, transport=composed.transport)
    return _PlugNote(vif.port, vif.network, vif.binding, options, vif.host.bridge, holds)


def _as_vif(entry: _PlugNote) -> Vif:
    # It was allowed then, and taking it away is always safe.
    host = Host(BindingSettings(allow_unfiltered=True), entry.bridge)
    return Vif(entry.port, entry.network, entry.binding, entry.options, host, sysfs=_Forgiving())


async def _steps_by_marks(vif: Vif, machine: Machine) -> tuple[Step, ...]:
    """What can be removed without the parts: all that bears the port's alias or its `iface-id`."""
    steps: tuple[Step, ...] = ()
    # The missing part may be an edge. A transport that gave a function to vfio can give it back.
    with suppress(BadBinding, Misfit, PlugError, Unavailable), blaming("the transport"):
        transport = TRANSPORTS.load(vif.options.transport or "")()
        steps = as_steps(transport.make(vif, transport.offer_host(vif)))
    interface = OvsInterface(vif.host.bridge, "", vif.port.id, vif.port.mac_address)
    async with machine.connected():
        links = await machine.links.with_alias(vif.owner)
        async with answering(machine) as database:
            names = await interface.names_on_switch(database)
    return (
        *steps,
        *(Link(link.name, link.kind or "device", vif.owner) for link in links),
        *(dataclasses.replace(interface, name=name) for name in names),
    )


def _read(path: Path) -> _PlugNote | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_PlugNote)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _write(path: Path, entry: _PlugNote) -> None:
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        file.write(msgspec.json.encode(entry))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
