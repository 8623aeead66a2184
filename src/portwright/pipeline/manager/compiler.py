"""Asks the functions for each unit's flows, and keeps what they answered.

A unit is one thing that has flows of its own: a port, a rule, a member. One function's share of a
unit goes in whole or not at all.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple, cast

from msgspec import Struct

from portwright.model import Network
from portwright.openflow import split_key
from portwright.pipeline.errors import FlowError, Overlap
from portwright.pipeline.function import Function
from portwright.pipeline.matches import on_port
from portwright.pipeline.stages import Attachment, Deflector, Stage
from portwright.pipeline.stages.local_delivery import Flood, Holders
from portwright.pipeline.subjects import (
    BoundPort,
    FeaturePort,
    FloodBucket,
    Item,
    Piece,
    RemotePort,
    Segment,
    Tunnel,
    Uplink,
)
from portwright.pipeline.tables import Flow
from portwright.policy import Clause, GroupOutline, Member

from .chain import Chain, Links
from .flowset import FlowSet
from .format import describe_match
from .ids import Allotments, Holding
from .layout import Layout
from .linker import Linker
from .prerequisites import unmet_prerequisite
from .quarantine import HOST, Failure, Quarantine, Scope
from .validate import malformation

# Stops a function that never stops yielding.
MAX_FLOWS_PER_CALL = 100_000


class Host(Struct, frozen=True):
    """The subject of the flows that depend on no state."""


Subject = Host | Links | Network | Flood | Holders | BoundPort | Attachment | GroupOutline | Piece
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
    GroupOutline: lambda group: Scope("group", group.id),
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


class _Unit(Struct, gc=False):
    subject: Subject
    keys: tuple[bytes, ...]
    claims: tuple[Holding, ...]


class NamedFlow(NamedTuple):
    key: bytes
    flow: Flow
    function: str
    scope: Scope


class Compiler:
    def __init__(self, layout: Layout, allotments: Allotments) -> None:
        self.flows = FlowSet()
        self.linker = Linker(layout, allotments)
        self.quarantine = Quarantine(layout.functions)
        # The ports that have failed because another flow stood where one of theirs should.
        self.clashing: set[str] = set()
        self._layout = layout
        self._allotments = allotments
        self._hooks = _hooks(layout)
        self._units: dict[Hashable, _Unit] = {}
        self._repeats: Counter[Hashable] = Counter()

    def subject(self, name: Hashable) -> Subject | None:
        unit = self._units.get(name)
        return unit.subject if unit else None

    def keys_of(self, name: Hashable) -> tuple[bytes, ...]:
        unit = self._units.get(name)
        return unit.keys if unit else ()

    def add(self, name: Hashable, subject: Subject) -> None:
        """A piece is its own name, and equal ones are counted."""
        if name in self._units:
            self._repeats[name] += 1
        else:
            self._units[name] = self._compile(name, subject)

    def remove(self, name: Hashable) -> None:
        if name in self._repeats:
            self._repeats[name] -= 1
            if not self._repeats[name]:
                del self._repeats[name]
        elif (unit := self._units.pop(name, None)) is not None:
            self._withdraw(unit.keys, unit.claims)
            if self.quarantine:
                self.quarantine.clear(scope_of(unit.subject), name)
                if isinstance(unit.subject, BoundPort):
                    self.clashing.discard(unit.subject.id)

    def blame(self, refused: dict[bytes | Holding, str]) -> bool:
        """Quarantines whoever asked for these flows, meters or groups, which OVS refused."""
        found = False
        for name in list(self._units):
            unit = self._units[name]
            culprits = [part for part in (*unit.keys, *unit.claims) if part in refused]
            for part in culprits:
                function, what = self._author(unit, part, refused[part])
                self._fail(name, unit.subject, function, f"Open vSwitch refuses {what}")
            if culprits:
                self._recompile(name)
                found = True
        return found

    def named_flows(self, wanted: Callable[[Subject], bool]) -> Iterator[NamedFlow]:
        """Asks the functions again, since symbolic flows are too many to keep."""
        for name, unit in list(self._units.items()):
            if wanted(unit.subject) and self._units.get(name) is unit:
                yield from self._named(unit)

    def _named(self, unit: _Unit) -> list[NamedFlow]:
        scope, keys, found = scope_of(unit.subject), set(unit.keys), []
        # The misses, at priority 0, are the chain's: a function that failed has those too.
        placed = (split_key(key) for key in keys)
        tables = {self._layout.tables[table].owner for table, priority, _ in placed if priority}
        for function, hook in self._hooks[type(unit.subject)]:
            if function.name not in tables and not isinstance(function, Chain):
                continue
            claims: list[Holding] = []
            try:
                for flow in islice(hook(unit.subject), MAX_FLOWS_PER_CALL):
                    key = self.linker.link(function, flow, scope, claims)[0]
                    if key in keys:
                        found.append(NamedFlow(key, flow, function.name, scope))
            except Exception:
                pass  # Its failure is on record; whatever is not named here shows as numbers.
            self._withdraw((), claims)
        return found

    def _author(self, unit: _Unit, part: bytes | Holding, error: str) -> tuple[str, str]:
        """The function that asked for a refused part, and the part and its fault in words."""
        if isinstance(part, Holding):
            assert isinstance(part.name, tuple)
            return part.name[0], f"a {part.pool.name}: {error}"
        for named in self._named(unit):
            if named.key == part:
                flow = named.flow
                what = f"its flow in {flow.table} ({describe_match(flow.match)})"
                return named.function, f"{what}: {unmet_prerequisite(flow) or error}"
        return self._layout.tables[part[0]].owner, f"one of its flows: {error}"

    def _recompile(self, name: Hashable) -> None:
        unit = self._units.pop(name)
        self._withdraw(unit.keys, unit.claims)
        self._units[name] = self._compile(name, unit.subject, may_evict=False)

    def _compile(self, name: Hashable, subject: Subject, *, may_evict: bool = True) -> _Unit:
        keys: list[bytes] = []
        claims: list[Holding] = []
        scope = scope_of(subject)
        quarantined = bool(self.quarantine)
        for function, hook in self._hooks[type(subject)]:
            if quarantined and self.quarantine.holds(function.name, scope, name):
                continue
            first_key, first_claim, flow = len(keys), len(claims), None
            try:
                for flow in hook(subject):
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
                if isinstance(error, Overlap) and isinstance(subject, BoundPort) and flow:
                    rival = self._sole_owner(error.keys)
                    if rival and may_evict and on_port(subject) in flow.match:
                        self._withdraw(keys, claims)
                        self._evict(rival, function, f"in {flow.table}", subject)
                        return self._compile(name, subject, may_evict=False)
                    self.clashing.add(subject.id)
                    cause += f"; that flow is for port {rival.id}" if rival else ""
                self._fail(name, subject, function.name, cause)
        return _Unit(subject, tuple(keys), tuple(claims))

    def _sole_owner(self, keys: set[bytes]) -> BoundPort | None:
        """The port whose flows these are, if they are all one port's and no other's."""
        owners = [
            unit
            for unit in self._units.values()
            if isinstance(unit.subject, BoundPort) and not keys.isdisjoint(unit.keys)
        ]
        if len(owners) != 1 or not keys.issubset(owners[0].keys):
            return None
        return cast(BoundPort, owners[0].subject)

    def _evict(self, port: BoundPort, function: Function, where: str, victim: BoundPort) -> None:
        """A flow that strays into others' packets would else fail every port that comes later."""
        cause = f"{where}, its flow lacks on_port, and overlaps one for port {victim.id}"
        self.clashing.add(port.id)
        self._fail(("port", port.id), port, function.name, cause)
        self._recompile(("port", port.id))

    def _fail(self, name: Hashable, subject: Subject, function: str, cause: str) -> None:
        if isinstance(subject, Attachment):
            # Closing the port withdraws its attachment, and that must not clear the failure.
            name = "port", subject.port.id
        self.quarantine.add(name, Failure(function, scope_of(subject), cause))

    def _withdraw(self, keys: Sequence[bytes], claims: Sequence[Holding]) -> None:
        for key in keys:
            self.flows.remove(key)
        for holding in claims:
            self._allotments.release(holding)


def scope_of(subject: Subject) -> Scope:
    return _SCOPES[type(subject)](subject)


def cause_of(error: Exception, flow: object = None) -> str:
    """`flow` is the last that the function yielded."""
    cause = str(error) if isinstance(error, FlowError) else None
    if isinstance(flow, Flow) and (cause := cause or malformation(flow)):
        return f"in {flow.table}, {cause}"
    return cause or f"{type(error).__name__}: {error}"


def _hooks(layout: Layout) -> dict[type, list[tuple[Function, _Hook]]]:
    """Who has flows for each kind of subject."""
    chain = Chain(layout)
    functions = [*layout.functions.values(), chain]

    def overriding(method: str) -> list[tuple[Function, _Hook]]:
        inherited = getattr(Stage, method)
        own = (f for f in functions if getattr(type(f), method, inherited) is not inherited)
        return [(function, getattr(function, method)) for function in own]

    def of_stages(method: str) -> list[tuple[Function, _Hook]]:
        return [(f, hook) for f, hook in overriding(method) if isinstance(f, Stage)]

    def without_subject(hook: Any) -> _Hook:
        return lambda _: hook()

    def if_own(function: Function, hook: _Hook) -> _Hook:
        return lambda item: hook(item.value) if function.name in item.functions else ()

    deflector = next(function for function in functions if isinstance(function, Deflector))
    return {
        Host: [(function, without_subject(hook)) for function, hook in overriding("flows")],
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
        GroupOutline: overriding("group_flows"),
        Clause: overriding("clause_flows"),
        Member: overriding("member_flows"),
        Item: [(function, if_own(function, hook)) for function, hook in overriding("item_flows")],
    }
