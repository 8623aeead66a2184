"""Asks the functions for each owner's flows, and keeps what they answered.

An owner is one thing that has flows of its own: a port, a rule, a member. One function's flows for
an owner go in whole or not at all.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple, cast

from msgspec import Struct

from portwright.model import Network
from portwright.openflow import split_key
from portwright.pipeline.batch import (
    Attachment,
    FeaturePort,
    FloodBucket,
    Item,
    Segment,
    Tunnel,
    Uplink,
    ValueOwner,
)
from portwright.pipeline.errors import FlowError, Overlap
from portwright.pipeline.events import BoundPort, RemotePort
from portwright.pipeline.function import Function
from portwright.pipeline.matches import on_port
from portwright.pipeline.stages import Deflector, Stage
from portwright.pipeline.stages.local_delivery import Flood, Holders
from portwright.pipeline.tables import Flow
from portwright.policy import Clause, GroupSummary, Member

from .chain import Chain, Links
from .flowset import FlowSet
from .format import describe_match
from .ids import Allocation, IdAllocator
from .layout import Layout
from .linker import Linker
from .prerequisites import unmet_prerequisite
from .quarantine import HOST, Failure, Quarantine, Scope
from .validate import malformation

# Stops a function that never stops yielding.
MAX_FLOWS_PER_CALL = 100_000


class Host(Struct, frozen=True):
    """The owner of the flows that depend on no state."""


FlowOwner = (
    Host | Links | Network | Flood | Holders | BoundPort | Attachment | GroupSummary | ValueOwner
)
_Hook = Callable[[Any], Iterable[Flow]]

_group_scope = lru_cache(maxsize=64)(partial(Scope, "group"))
_SCOPES: dict[type, Callable[[Any], Scope]] = {
    Host: lambda _: HOST,
    Links: lambda _: HOST,
    Network: lambda network: Scope("network", network.id),
    Flood: lambda flood: Scope("network", flood.network),
    Holders: lambda holders: Scope("network", holders.network),
    BoundPort: lambda port: Scope("port", port.id),
    Attachment: lambda attachment: Scope("port", attachment.port.id),
    GroupSummary: lambda group: Scope("group", group.id),
    Clause: lambda clause: _group_scope(clause.rule_set.group),
    Member: lambda member: Scope("remote", member.remote.id),
    Segment: lambda segment: Scope("network", segment.network.id),
    Item: lambda item: Scope("feature", item.feature),
    # No port is closed for the sake of another host.
    RemotePort: lambda remote: Scope("uplink", remote.vtep),
    FloodBucket: lambda bucket: Scope("uplink", str(bucket.flood_list)),
    Tunnel: lambda _: Scope("uplink", "tunnel"),
    FeaturePort: lambda port: Scope("uplink", port.name),
    Uplink: lambda uplink: Scope("uplink", uplink.name),
}


class _Compiled(Struct, gc=False):
    """One owner, with the keys of its flows and the ids that they use."""

    owner: FlowOwner
    keys: tuple[bytes, ...]
    claims: tuple[Allocation, ...]


class NamedFlow(NamedTuple):
    """A flow as its function wrote it, with its key in the switch."""

    key: bytes
    flow: Flow
    function: str
    scope: Scope


class Compiler:
    """Holds the flows of every owner, and quarantines the functions that fail for one."""

    def __init__(self, layout: Layout, allocator: IdAllocator) -> None:
        self.flows = FlowSet()
        self.linker = Linker(layout, allocator)
        self.quarantine = Quarantine(layout.functions)
        # The ports that have failed because another flow stood where one of theirs should.
        self.clashing: set[str] = set()
        # The items that failed so. What stood in their way may be the old items that they replace.
        self._overlapping: set[Item] = set()
        self._layout = layout
        self._allocator = allocator
        self._hooks = _hooks(layout)
        self._compiled: dict[Hashable, _Compiled] = {}
        self._repeats: Counter[Hashable] = Counter()
        self._last_claims: tuple[Allocation, ...] = ()

    def owner(self, name: Hashable) -> FlowOwner | None:
        compiled = self._compiled.get(name)
        return compiled.owner if compiled else None

    def keys_of(self, name: Hashable) -> tuple[bytes, ...]:
        compiled = self._compiled.get(name)
        return compiled.keys if compiled else ()

    def add(self, name: Hashable, owner: FlowOwner) -> None:
        """A `ValueOwner` is its own name, and equal ones are counted."""
        if name in self._compiled:
            self._repeats[name] += 1
        else:
            self._compiled[name] = self._compile(name, owner)

    def remove(self, name: Hashable) -> None:
        if name in self._repeats:
            self._repeats[name] -= 1
            if not self._repeats[name]:
                del self._repeats[name]
        elif (compiled := self._compiled.pop(name, None)) is not None:
            self._withdraw(compiled.keys, compiled.claims)
            if self.quarantine:
                self.quarantine.clear(scope_of(compiled.owner), name)
                if isinstance(compiled.owner, BoundPort):
                    self.clashing.discard(compiled.owner.id)
                elif isinstance(compiled.owner, Item):
                    self._overlapping.discard(compiled.owner)

    def retry_items(self) -> None:
        """Compiles the items again that overlapped other flows. Call it after removing items."""
        items, self._overlapping = self._overlapping, set()
        for item in items:
            self.quarantine.clear(scope_of(item), item)
            self._recompile(item)

    def blame(self, refused: dict[bytes | Allocation, str]) -> bool:
        """Quarantines whoever asked for these flows, meters or groups, which OVS refused."""
        found = False
        for name in list(self._compiled):
            compiled = self._compiled[name]
            culprits = [part for part in (*compiled.keys, *compiled.claims) if part in refused]
            for part in culprits:
                function, what = self._author(compiled, part, refused[part])
                self._fail(name, compiled.owner, function, f"Open vSwitch refuses {what}")
            if culprits:
                self._recompile(name)
                found = True
        return found

    def named_flows(self, wanted: Callable[[FlowOwner], bool]) -> Iterator[NamedFlow]:
        """Asks the functions again, since symbolic flows are too many to keep."""
        for name, compiled in list(self._compiled.items()):
            if wanted(compiled.owner) and self._compiled.get(name) is compiled:
                yield from self._named(compiled)

    def _named(self, compiled: _Compiled) -> list[NamedFlow]:
        scope, keys, found = scope_of(compiled.owner), set(compiled.keys), []
        # The misses, at priority 0, are the chain's: a function that failed has those too.
        placed = (split_key(key) for key in keys)
        tables = {self._layout.tables[table].owner for table, priority, _ in placed if priority}
        for function, hook in self._hooks[type(compiled.owner)]:
            if function.name not in tables and not isinstance(function, Chain):
                continue
            claims: list[Allocation] = []
            try:
                for flow in islice(hook(compiled.owner), MAX_FLOWS_PER_CALL):
                    key = self.linker.link(function, flow, scope, claims)[0]
                    if key in keys:
                        found.append(NamedFlow(key, flow, function.name, scope))
            except Exception:
                pass  # Its failure is on record; whatever is not named here shows as numbers.
            self._withdraw((), claims)
        return found

    def _author(self, compiled: _Compiled, part: bytes | Allocation, error: str) -> tuple[str, str]:
        """The function that asked for a refused part, and the part and its fault in words."""
        if isinstance(part, Allocation):
            assert isinstance(part.name, tuple)
            return part.name[0], f"a {part.pool.name}: {error}"
        for named in self._named(compiled):
            if named.key == part:
                flow = named.flow
                what = f"its flow in {flow.table} ({describe_match(flow.match)})"
                return named.function, f"{what}: {unmet_prerequisite(flow) or error}"
        return self._layout.tables[part[0]].owner, f"one of its flows: {error}"

    def _recompile(self, name: Hashable) -> None:
        compiled = self._compiled.pop(name)
        self._withdraw(compiled.keys, compiled.claims)
        self._compiled[name] = self._compile(name, compiled.owner, may_evict=False)

    def _compile(self, name: Hashable, owner: FlowOwner, *, may_evict: bool = True) -> _Compiled:
        keys: list[bytes] = []
        claims: list[Allocation] = []
        scope = scope_of(owner)
        quarantined = bool(self.quarantine)
        for function, hook in self._hooks[type(owner)]:
            if quarantined and self.quarantine.holds(function.name, scope, name):
                continue
            first_key, first_claim, flow = len(keys), len(claims), None
            try:
                for flow in hook(owner):
                    if type(flow) is not Flow:
                        raise FlowError(f"it yielded {flow!r}, which is not a flow")
                    key, instructions = self.linker.link(function, flow, scope, claims)
                    self.flows.add(key, instructions)
                    keys.append(key)
                    if len(keys) - first_key > MAX_FLOWS_PER_CALL:
                        raise FlowError(f"it yielded more than {MAX_FLOWS_PER_CALL} flows")
                if self.linker.meters.held:
                    for key, instructions in self.linker.meter_flows(claims[first_claim:]):
                        self.flows.add(key, instructions)
                        keys.append(key)
            except Exception as error:
                self._withdraw(keys[first_key:], claims[first_claim:])
                del keys[first_key:], claims[first_claim:]
                cause = cause_of(error, flow)
                if isinstance(error, Overlap) and isinstance(owner, BoundPort) and flow:
                    rival = self._sole_owner(error.keys)
                    if rival and may_evict and on_port(owner) in flow.match:
                        self._withdraw(keys, claims)
                        self._evict(rival, function, f"in {flow.table}", owner)
                        return self._compile(name, owner, may_evict=False)
                    self.clashing.add(owner.id)
                    cause += f"; that flow is for port {rival.id}" if rival else ""
                elif isinstance(error, Overlap) and isinstance(owner, Item):
                    self._overlapping.add(owner)
                self._fail(name, owner, function.name, cause)
        # A group's rules share one tuple, which the garbage collector then walks only once.
        if (held := tuple(claims)) != self._last_claims:
            self._last_claims = held
        return _Compiled(owner, tuple(keys), self._last_claims)

    def _sole_owner(self, keys: set[bytes]) -> BoundPort | None:
        """The port whose flows these are, if they are all one port's and no other's."""
        owners = [
            compiled
            for compiled in self._compiled.values()
            if isinstance(compiled.owner, BoundPort) and not keys.isdisjoint(compiled.keys)
        ]
        if len(owners) != 1 or not keys.issubset(owners[0].keys):
            return None
        return cast(BoundPort, owners[0].owner)

    def _evict(self, port: BoundPort, function: Function, where: str, victim: BoundPort) -> None:
        """A flow that strays into others' packets would else fail every port that comes later."""
        cause = f"{where}, its flow lacks on_port, and overlaps one for port {victim.id}"
        self.clashing.add(port.id)
        self._fail(("port", port.id), port, function.name, cause)
        self._recompile(("port", port.id))

    def _fail(self, name: Hashable, owner: FlowOwner, function: str, cause: str) -> None:
        if isinstance(owner, Attachment):
            # Closing the port withdraws its attachment, and that must not clear the failure.
            name = "port", owner.port.id
        self.quarantine.add(name, Failure(function, scope_of(owner), cause))

    def _withdraw(self, keys: Sequence[bytes], claims: Sequence[Allocation]) -> None:
        for key in keys:
            self.flows.remove(key)
        for allocation in claims:
            self._allocator.release(allocation)


def scope_of(owner: FlowOwner) -> Scope:
    return _SCOPES[type(owner)](owner)


def cause_of(error: Exception, flow: object = None) -> str:
    """`flow` is the last that the function yielded."""
    cause = str(error) if isinstance(error, FlowError) else None
    if isinstance(flow, Flow) and (cause := cause or malformation(flow)):
        return f"in {flow.table}, {cause}"
    return cause or f"{type(error).__name__}: {error}"


def _hooks(layout: Layout) -> dict[type, list[tuple[Function, _Hook]]]:
    """Who has flows for each kind of owner."""
    chain = Chain(layout)
    functions = [*layout.functions.values(), chain]

    def overriding(method: str) -> list[tuple[Function, _Hook]]:
        inherited = getattr(Stage, method)
        own = (f for f in functions if getattr(type(f), method, inherited) is not inherited)
        return [(function, getattr(function, method)) for function in own]

    def of_stages(method: str) -> list[tuple[Function, _Hook]]:
        return [(f, hook) for f, hook in overriding(method) if isinstance(f, Stage)]

    def without_owner(hook: Any) -> _Hook:
        return lambda _: hook()

    def if_own(function: Function, hook: _Hook) -> _Hook:
        return lambda item: hook(item.value) if function.name in item.functions else ()

    deflector = next(function for function in functions if isinstance(function, Deflector))
    return {
        Host: [(function, without_owner(hook)) for function, hook in overriding("flows")],
        Links: [(chain, chain.link_flows)],
        Network: overriding("network_flows"),
        Flood: [(deflector, deflector.flood_flows)],
        Holders: [(deflector, deflector.holder_flows)],
        BoundPort: overriding("port_flows"),
        Attachment: of_stages("attachment_flows"),
        Tunnel: of_stages("tunnel_flows"),
        FeaturePort: of_stages("feature_port_flows"),
        Uplink: of_stages("uplink_flows"),
        Segment: of_stages("segment_flows"),
        FloodBucket: of_stages("bucket_flows"),
        RemotePort: overriding("remote_flows"),
        GroupSummary: overriding("group_flows"),
        Clause: overriding("clause_flows"),
        Member: overriding("member_flows"),
        Item: [(function, if_own(function, hook)) for function, hook in overriding("item_flows")],
    }
