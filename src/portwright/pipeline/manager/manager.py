"""The flow manager: from batches of state to the differences that the switch needs.

Use it in rounds: `update`, then send `pending()`, then `confirm`. If OVS refuses something,
`reject` it and send `pending()` again. What it holds depends only on the state and the allocator.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from portwright.model import Network
from portwright.openflow import Term
from portwright.pipeline.batch import Attachment, Batch, Item, ValueOwner
from portwright.pipeline.events import BoundPort
from portwright.pipeline.function import Function
from portwright.pipeline.registers import PORT_POOL
from portwright.pipeline.stages import STAGES, with_stages
from portwright.pipeline.tables import Label, Register
from portwright.policy import GroupSummary

from .chain import links_for
from .compiler import Compiler, FlowOwner, Host, cause_of
from .floods import Floods
from .ids import Allocation, IdAllocator, Journal, Pool, Stored
from .layout import Layout
from .ordering import Order
from .quarantine import Failure, QuarantineEffect, Scope

# Failures in a hook that yields no flows are kept apart, since compiling again does not mend them.
_EVENTS = "events"
_OWNERS_PER_STEP = 20


@dataclass(slots=True)
class Update:
    """What the switch must change, by flow key, group id and meter id. `None` deletes.

    Afterwards the conntrack `zones` are flushed.
    """

    flows: dict[bytes, bytes | None] = field(default_factory=dict)
    groups: dict[int, bytes | None] = field(default_factory=dict)
    meters: dict[int, bytes | None] = field(default_factory=dict)
    zones: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.flows) + len(self.groups) + len(self.meters)


@dataclass(slots=True)
class Refusal:
    """OVS's error for each part of an update that it refused."""

    flows: dict[bytes, str] = field(default_factory=dict)
    groups: dict[int, str] = field(default_factory=dict)
    meters: dict[int, str] = field(default_factory=dict)


class Manager:
    """Turns batches of state into updates for the switch, and opens or closes each port.

    It does no I/O.
    """

    def __init__(
        self,
        functions: Iterable[Function],
        stored: Stored | None = None,
        *,
        order: Sequence[Sequence[str]] = (),
        notifies: bool = False,
    ) -> None:
        """`order` is the operator's `[pipeline] order`. Only a manager that `notifies` calls
        `port_changed` and `network_changed`."""
        self._notifies = notifies
        self._allocator = IdAllocator(stored or {})
        self.order = Order(functions, ["chain", *(stage.name for stage in STAGES)], order)
        self.layout = Layout(with_stages(self.order.functions), self._allocator)
        self.compiler = Compiler(self.layout, self._allocator)
        self.quarantine = self.compiler.quarantine
        self.ports: dict[str, Attachment] = {}
        self.summaries: dict[str, GroupSummary] = {}
        self._effects: dict[str, QuarantineEffect] = {}
        self._floods = Floods(self._allocator)
        # Stored, so that the same port gives way in a clash after a restart.
        self._clashing = self._allocator.pool("clashing", range(0x10000))
        self._clashes: list[Allocation] = []
        self._networks: dict[str, Network] = {}
        self._touched: set[str] = set()
        self._abandoning = False
        self._linked_for: tuple[set[int], set[str]] | None = None
        self.compiler.add("host", Host())
        self._relink()

    def update(self, batch: Batch) -> None:
        """All that goes is withdrawn before anything comes, so that ports can trade addresses."""
        compiler = self.compiler
        ports = self._with_retries(batch.ports)
        previous = {id_: self._unplug(id_) for id_ in ports}
        for id_ in batch.groups:
            self.summaries.pop(id_, None)
            compiler.remove(("group", id_))
        self._remove_all(batch.remove)
        if batch.remove and isinstance(batch.remove[-1], Item):
            compiler.retry_items()
        for id_, summary in batch.groups.items():
            if summary is not None:
                self.summaries[id_] = summary
                compiler.add(("group", id_), summary)
        self._add_all(batch.add)
        for id_ in sorted(ports, key=partial(self._allocator.knows, self._clashing)):
            self._plug(id_, previous[id_], ports[id_])
        self._record_clashes()
        for name, receivers in self._floods.take_changes():
            self._replace(name, receivers)
        networks = [port.network for port in previous.values() if port]
        networks += [plugged.port.network for plugged in ports.values() if plugged]
        for network in {network.id: network for network in networks}.values():
            self._update_network(network)
        self._attach(self.ports if batch.groups and self.quarantine else ports)
        self._touched.update(ports)

    def steps(self, batch: Batch) -> Iterator[Callable[[], None]]:
        """`update` as short steps, between which other tasks may run. They make one bundle."""
        size, early = _OWNERS_PER_STEP, batch.remove[:-1]
        for start in range(0, len(early), size):
            yield partial(self._remove_all, early[start : start + size])
        if batch.groups or batch.remove:
            yield partial(self.update, Batch(groups=batch.groups, remove=batch.remove[-1:]))
        for start in range(0, len(batch.add), size):
            yield partial(self._add_all, batch.add[start : start + size])
        yield partial(self.update, Batch(ports=batch.ports))

    def pending(self) -> Update:
        linker = self.compiler.linker
        update = Update(self.compiler.flows.changes())
        for allocation in self._allocator.touched:
            if allocation.claims and not allocation.fresh:
                continue
            body = allocation.body if allocation.claims else None
            if allocation.pool is linker.groups:
                update.groups[allocation.number] = body
            elif allocation.pool is linker.meters:
                update.meters[allocation.number] = body
            elif allocation.pool is linker.ports and not allocation.claims:
                update.zones.append(allocation.number)
        if self._abandoning:
            update.zones += self._allocator.unclaimed(PORT_POOL)
        return update

    def confirm(self) -> set[str]:
        """The switch has taken `pending()`. Returns the ports whose flows or effect changed."""
        self.compiler.flows.confirm()
        self._allocator.confirm()
        if self._abandoning:
            self._allocator.abandon_unclaimed()
            self._abandoning = False
        touched, self._touched = self._touched, set()
        return touched

    def restored(self) -> None:
        """The whole state is in: the next round gives up the stored numbers that nothing took."""
        self._abandoning = True

    def reject(self, refusal: Refusal) -> bool:
        """Quarantines those who asked for what OVS refused. Returns whether anyone had."""
        linker = self.compiler.linker
        refused: dict[bytes | Allocation, str] = dict(refusal.flows.items())
        for pool, errors in ((linker.groups, refusal.groups), (linker.meters, refusal.meters)):
            refused |= {pool.held[pool.names[n]]: errors[n] for n in errors if n in pool.names}
        found = self.compiler.blame(refused)
        self._attach(())
        return found

    def notification_failures(self) -> list[Failure]:
        """The failures in `port_changed` and `network_changed`, which no compile finds again."""
        return self.quarantine.of_owner(_EVENTS)

    def quarantine_all(self, failures: Iterable[Failure]) -> None:
        for failure in failures:
            self.quarantine.add(_EVENTS, failure)
        self._attach(())

    def quarantine_effect(self, port_id: str) -> QuarantineEffect:
        return self._effects.get(port_id, QuarantineEffect())

    def groups(self) -> dict[int, bytes]:
        return _bodies(self.compiler.linker.groups)

    def meters(self) -> dict[int, bytes]:
        return _bodies(self.compiler.linker.meters)

    def queues(self) -> Mapping[int, Any]:
        """The queues that flows name, by number: (function, owner, physical network, kbit/s)."""
        return self.compiler.linker.queues.names

    def port_number(self, port_id: str) -> int | None:
        """The number by which registers name a port, which is also its conntrack zone."""
        allocation = self.compiler.linker.ports.held.get(port_id)
        return allocation.number if allocation else None

    def read_registers(
        self, terms: Iterable[Term], only: Iterable[Register] = ()
    ) -> dict[Register, Hashable]:
        """The fields that these terms of the switch's own fix, with names for labels."""
        words = {field: (value, mask) for field, value, mask in terms}
        found: dict[Register, Hashable] = {}
        for register in only or self.layout.bits:
            bits = self.layout.bits[register]
            value, mask = (part >> bits.offset for part in words.get(bits.field, (0, 0)))
            largest = (1 << bits.width) - 1
            if mask & largest == largest:
                found[register] = number = value & largest
                if isinstance(register, Label):
                    found[register] = self._allocator.name_of(register.pool, number)
        return found

    def take_journal(self) -> Journal:
        """The ids that have changed since the last call."""
        return self._allocator.take_journal()

    def _add_all(self, owners: Iterable[ValueOwner]) -> None:
        for owner in owners:
            self.compiler.add(owner, owner)

    def _remove_all(self, owners: Iterable[ValueOwner]) -> None:
        for owner in owners:
            self.compiler.remove(owner)

    def _with_retries(self, ports: dict[str, Attachment | None]) -> dict[str, Attachment | None]:
        """A port may have failed for another's sake, so it tries again when others change."""
        changed = {id_: new for id_, new in ports.items() if self.ports.get(id_) != new}
        if any(id_ in self.ports for id_ in changed):
            effects = self._effects.items()
            closed = {
                i for i, effect in effects if effect.closed_by and effect.closed_by.scope.id == i
            }
            retried = (closed | self.compiler.clashing) - changed.keys()
            changed |= {id_: self.ports[id_] for id_ in sorted(retried)}
        return changed

    def _record_clashes(self) -> None:
        for allocation in self._clashes:
            self._allocator.release(allocation)
        clashing = sorted(self.compiler.clashing)
        self._clashes = [self._allocator.claim(self._clashing, id_) for id_ in clashing]

    def _unplug(self, id_: str) -> BoundPort | None:
        plugged = self.ports.pop(id_, None)
        if plugged is None:
            return None
        self.compiler.remove(("port", id_))
        self.compiler.remove(("attachment", id_))
        self._effects.pop(id_, None)
        self._floods.remove(plugged.port)
        return plugged.port

    def _plug(self, id_: str, old: BoundPort | None, plugged: Attachment | None) -> None:
        new = plugged.port if plugged else None
        if old != new:
            self._notify(lambda f: f.port_changed(old, new), Scope("port", id_), stays=bool(new))
        if plugged is None:
            return
        self.ports[id_] = plugged
        self._floods.add(plugged.port)
        self.compiler.add(("port", id_), plugged.port)

    def _update_network(self, network: Network) -> None:
        id_ = network.id
        old, new = self._networks.pop(id_, None), network if self._floods.has_ports(id_) else None
        if new is not None:
            self._networks[id_] = new
        if old != new:
            self._replace(("network", id_), new)
            scope = Scope("network", id_)
            self._notify(lambda f: f.network_changed(old, new), scope, stays=bool(new))

    def _attach(self, ids: Iterable[str]) -> None:
        """Opens, closes or reroutes these ports, and any whose quarantine has changed."""
        due = set(ids)
        while due or self.quarantine.changed:
            scopes, self.quarantine.changed = self.quarantine.changed, set()
            wide = any(scope.kind != "port" for scope in scopes)
            due.update(self.ports if wide else (scope.id for scope in scopes))
            for id_ in sorted(due & self.ports.keys()):
                self._attach_one(id_)
            due = set()
        self._relink()

    def _relink(self) -> None:
        bypassed = {f.function for effect in self._effects.values() for f in effect.bypassed}
        flows = self.compiler.flows
        if (inputs := (flows.tables_in_use(), bypassed)) != self._linked_for:
            self._linked_for = inputs
            self._replace(("host", "links"), links_for(self.layout, flows, bypassed))

    def _attach_one(self, id_: str) -> None:
        plugged = self.ports[id_]
        effect = self.quarantine.quarantine_effect(plugged.port, self.summaries)
        if effect != self.quarantine_effect(id_):
            self._touched.add(id_)
        if effect.bypassed:
            self._effects[id_] = effect
        else:
            self._effects.pop(id_, None)
        bypassed = frozenset(failure.function for failure in effect.bypassed)
        attachment = Attachment(plugged.port, plugged.ofport, self._floods.slot(id_), bypassed)
        self._replace(("attachment", id_), None if effect.closed_by else attachment)

    def _replace(self, name: Hashable, owner: FlowOwner | None) -> None:
        if self.compiler.owner(name) != owner:
            self.compiler.remove(name)
            if owner is not None:
                self.compiler.add(name, owner)

    def _notify(self, call: Callable[[Function], None], scope: Scope, *, stays: bool) -> None:
        if not self._notifies:
            return
        self.quarantine.clear(scope, _EVENTS)
        for function in self.layout.functions.values():
            try:
                call(function)
            except Exception as error:
                if stays:
                    self.quarantine.add(_EVENTS, Failure(function.name, scope, cause_of(error)))


def _bodies(pool: Pool) -> dict[int, bytes]:
    return {
        allocation.number: allocation.body for allocation in pool.held.values() if allocation.claims
    }
