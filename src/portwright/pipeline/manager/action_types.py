"""All that the manager knows about each action: its checks, its OpenFlow form and its text.

To add an action, declare its value in `pipeline/actions.py` and give it a class here.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_args

from portwright.openflow import MeterSpec, Term, missing_prerequisite
from portwright.openflow import actions as wire
from portwright.openflow.fields import (
    CT_MARK,
    CT_NW_PROTO,
    IP_FRAG,
    TUN_ID,
    VLAN_PCP,
    VLAN_PRESENT,
    VLAN_VID,
    Field,
)
from portwright.pipeline.actions import (
    Call,
    Commit,
    Copy,
    CopyToCollector,
    CopyToPeer,
    CopyToSwitchPort,
    Enqueue,
    Fan,
    Fork,
    Goto,
    Learn,
    Limit,
    Move,
    Place,
    Pop,
    PopVlan,
    Push,
    Redirect,
    Reflect,
    SendToAgent,
    Set,
    Spread,
    Track,
    View,
)
from portwright.pipeline.batch import switch_port_label
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import EGRESS, Function
from portwright.pipeline.registers import (
    DESTINATION,
    DROPPED_IN,
    FROM_UPLINK,
    NETWORK,
    PORT,
    READDRESS,
    SOURCE,
)
from portwright.pipeline.stages import DISCARD, Deflector, Input, Output
from portwright.pipeline.tables import (
    CONSUME,
    DROP,
    AnyTable,
    Drops,
    Exit,
    Learned,
    Lookup,
    Register,
    Slot,
    Table,
    Unclaimed,
)

from .format import describe_term
from .resolver import LIMITING, Resolver
from .validate import check_access, check_jump, check_read, check_transfer, check_write

_A = TypeVar("_A")
_TYPES: dict[type, "ActionType[Any]"] = {}


class ActionType(Generic[_A]):
    """The manager's handling of one class of action. A subclass registers itself for that class."""

    # It is the last action of a flow.
    ends: ClassVar[bool] = False
    # It may stop the packet, so only a `Table` can hold it.
    stops: ClassVar[bool] = False
    # It passes on a copy of the packet, or something learned from it.
    watches: ClassVar[bool] = False
    # It uses conntrack, which a `Drops` table may not.
    tracks: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        (handled,) = get_args(vars(cls)["__orig_bases__"][0])
        _TYPES[handled] = cls()

    def check(self, action: _A, function: Function, table: AnyTable) -> None:
        """Raises `FlowError` if the function may not do this there. Stages are not checked."""

    def link(self, action: _A, resolver: Resolver) -> Sequence[wire.Action]:
        raise NotImplementedError

    def text(self, action: _A) -> str:
        return str(action)

    def reads(self, action: _A) -> Sequence[Place]:
        return ()

    def writes(self, action: _A) -> Sequence[Place]:
        return ()

    def unmet(self, action: _A, match: Sequence[Term]) -> str | None:
        """What the flow's match lacks for Open vSwitch to accept this action."""
        return first_unmet(match, (*self.reads(action), *self.writes(action)))

    def branches(self, action: _A) -> Sequence[Sequence[object]]:
        """The lists of actions that the packet goes on with, one or another."""
        return ()

    def takes(self, action: _A) -> str | None:
        """A verb for how it keeps the packet from all later functions, if it does."""
        return None


def type_of(action: object) -> ActionType[Any]:
    return _TYPES.get(type(action)) or _inherited(type(action))  # type: ignore[arg-type]


@cache
def _inherited(kind: type) -> ActionType[Any]:
    return next(_TYPES[base] for base in kind.__mro__ if base in _TYPES)


def check_actions(function: Function, table: AnyTable, actions: Sequence[object]) -> None:
    types = list(map(type_of, actions))
    for action, kind in zip(actions, types, strict=True):
        if isinstance(table, Drops | Unclaimed) and (kind.ends or kind.stops or kind.tracks):
            raise FlowError(f"{table} sees dropped packets, and cannot {kind.text(action)}")
        kind.check(action, function, table)
        if not isinstance(table, Table) and (kind.ends or kind.stops):
            raise FlowError(f"{table} must return, so it cannot {kind.text(action)}")
    if isinstance(table, Table) and (sum(kind.ends for kind in types) != 1 or not types[-1].ends):
        raise FlowError(
            "a flow must end, once, with NEXT, DONE, DROP, CONSUME, Goto, Track, Spread, "
            "Redirect or Reflect"
        )
    _check_stack(actions)


def link_actions(actions: Sequence[object], resolver: Resolver) -> tuple[wire.Action, ...]:
    linked: list[wire.Action] = []
    for index, action in enumerate(actions):
        kind = type_of(action)
        linked += kind.link(action, resolver)
        if kind.stops:
            # Only a meter stops a packet without ending its flow. Its drop would end the whole
            # packet, and with it the rest of a flood, so it and all that follows get a clone.
            copied = linked.pop(), *link_actions(actions[index + 1 :], resolver), *wire.FORCE_COPY
            return *linked, wire.Clone(copied)
    return tuple(linked)


def describe_actions(actions: Sequence[object]) -> str:
    return ", ".join(type_of(action).text(action) for action in actions) or "nothing"


def flattened(actions: Sequence[object]) -> Iterator[object]:
    """The actions, and those in their branches."""
    for action in actions:
        yield action
        for branch in type_of(action).branches(action):
            yield from flattened(branch)


def first_unmet(match: Sequence[Term], places: Iterable[Place]) -> str | None:
    missing = (missing_prerequisite(match, p) for p in places if isinstance(p, Field))
    return next(filter(None, missing), None)


def _check_stack(actions: Sequence[object]) -> None:
    saved: list[Place] = []
    for action in actions:
        if isinstance(action, Push):
            saved.append(action.place)
        elif isinstance(action, Pop) and (not saved or saved.pop().bits != action.place.bits):
            raise FlowError(f"unbalanced stack: no Push matches the Pop of {action.place.name}")
    if saved:
        raise FlowError(f"unbalanced stack: {saved[-1].name} is pushed and never popped")


# Moving between tables.


class _Exit(ActionType[Exit]):
    """The handling of `Exit`."""

    ends = True

    def link(self, action: Exit, resolver: Resolver) -> Sequence[wire.Action]:
        layout, table = resolver.layout, resolver.table
        if action is CONSUME:
            return ()
        if action is DROP:
            discard = DISCARD[layout.functions[table.owner].direction]
            mark = Set(DROPPED_IN, layout.numbers[table])
            return *link_actions([mark], resolver), wire.Resubmit(layout.numbers[discard])
        return [wire.Resubmit(layout.numbers[layout.following(table, action)])]

    def takes(self, action: Exit) -> str | None:
        return {DROP: "drops", CONSUME: "consumes"}.get(action)


class _Goto(ActionType[Goto]):
    """The handling of `Goto`."""

    ends = True

    def check(self, action: Goto, function: Function, table: AnyTable) -> None:
        check_jump(function, table, action.table, Table)

    def link(self, action: Goto, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Resubmit(resolver.layout.numbers[action.table])]

    def text(self, action: Goto) -> str:
        return f"goto {action.table}"


class _Call(ActionType[Call]):
    """The handling of `Call`."""

    def check(self, action: Call, function: Function, table: AnyTable) -> None:
        if isinstance(action.table, Lookup) and action.table.owner != function.name:
            check_access(function, action.table, "call")
        else:
            check_jump(function, table, action.table, Lookup)

    def link(self, action: Call, resolver: Resolver) -> Sequence[wire.Action]:
        number = resolver.layout.numbers[action.table]
        return [wire.Resubmit(number, ct=action.view is View.ORIGINAL)]

    def text(self, action: Call) -> str:
        view = " on the first packet" if action.view is View.ORIGINAL else ""
        return f"call {action.table}{view}"

    def unmet(self, action: Call, match: Sequence[Term]) -> str | None:
        if action.view is View.ORIGINAL and missing_prerequisite(match, CT_NW_PROTO):
            return "View.ORIGINAL needs a match on a valid connection (ct_state=+trk-inv)"
        return None


class _Spread(ActionType[Spread]):
    """The handling of `Spread`."""

    ends = True

    def check(self, action: Spread, function: Function, table: AnyTable) -> None:
        if not action.branches:
            raise FlowError("a Spread needs a branch")
        for branch in action.branches:
            check_actions(function, table, branch)
            if not all(isinstance(step, Set) for step in branch[:-1]):
                raise FlowError("a branch of a Spread can only Set fields before it ends")

    def link(self, action: Spread, resolver: Resolver) -> Sequence[wire.Action]:
        return _link_group("select", action.branches, resolver)

    def text(self, action: Spread) -> str:
        return f"one of ({' | '.join(map(describe_actions, action.branches))})"

    def branches(self, action: Spread) -> Sequence[Sequence[object]]:
        return action.branches


def _link_group(
    kind: Literal["all", "select"], branches: Sequence[Sequence[object]], resolver: Resolver
) -> Sequence[wire.Action]:
    buckets = tuple(link_actions(branch, resolver) for branch in branches)
    return [wire.Group(resolver.group(kind, buckets))]


# Reading and writing fields.


class _Set(ActionType[Set]):
    """The handling of `Set`."""

    def check(self, action: Set, function: Function, table: AnyTable) -> None:
        check_write(function, action.place)

    def link(self, action: Set, resolver: Resolver) -> Sequence[wire.Action]:
        place, value = action.place, action.value
        if isinstance(place, Register):
            return [wire.SetField(*resolver.register_term(place, value))]
        if not isinstance(value, int):
            raise FlowError(f"{place.name} takes a number, not {value!r}")
        if place is VLAN_VID and not value & VLAN_PRESENT:
            raise FlowError(f"to set VLAN {value}, write fields.VLAN_PRESENT | {value}")
        return [wire.SetField(place, place.eq(value)[1])]

    def text(self, action: Set) -> str:
        return f"set {describe_term((action.place, action.value, (1 << action.place.bits) - 1))}"

    def writes(self, action: Set) -> Sequence[Place]:
        return [action.place]

    def unmet(self, action: Set, match: Sequence[Term]) -> str | None:
        if action.place is VLAN_VID and missing_prerequisite(match, VLAN_PCP):
            return "writing vlan_vid needs a match on a VLAN tag"
        return super().unmet(action, match)


class _Move(ActionType[Move]):
    """The handling of `Move`."""

    def check(self, action: Move, function: Function, table: AnyTable) -> None:
        check_write(function, action.target)
        check_transfer(function, action.source, action.target)

    def link(self, action: Move, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Move(resolver.bits(action.source), resolver.bits(action.target))]

    def text(self, action: Move) -> str:
        return f"copy {action.source.name} to {action.target.name}"

    def reads(self, action: Move) -> Sequence[Place]:
        return [action.source]

    def writes(self, action: Move) -> Sequence[Place]:
        return [action.target]


class _Push(ActionType[Push]):
    """The handling of `Push`."""

    def check(self, action: Push, function: Function, table: AnyTable) -> None:
        check_read(function, action.place)

    def link(self, action: Push, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Push(resolver.bits(action.place))]

    def text(self, action: Push) -> str:
        return f"push {action.place.name}"

    def reads(self, action: Push) -> Sequence[Place]:
        return [action.place]


class _Pop(ActionType[Pop]):
    """The handling of `Pop`."""

    def check(self, action: Pop, function: Function, table: AnyTable) -> None:
        check_write(function, action.place)

    def link(self, action: Pop, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Pop(resolver.bits(action.place))]

    def text(self, action: Pop) -> str:
        return f"pop {action.place.name}"

    def writes(self, action: Pop) -> Sequence[Place]:
        return [action.place]


class _PopVlan(ActionType[PopVlan]):
    """The handling of `PopVlan`."""

    def link(self, action: PopVlan, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.PopVlan()]

    def text(self, action: PopVlan) -> str:
        return "remove the VLAN tag"

    def writes(self, action: PopVlan) -> Sequence[Place]:
        return [VLAN_VID]

    def unmet(self, action: PopVlan, match: Sequence[Term]) -> str | None:
        untagged = missing_prerequisite(match, VLAN_PCP)
        return untagged and "PopVlan needs a match on a VLAN tag"


class _Learn(ActionType[Learn]):
    """The handling of `Learn`."""

    watches = True

    def check(self, action: Learn, function: Function, table: AnyTable) -> None:
        if action.table.owner != function.name or not isinstance(action.table, Learned):
            raise FlowError(f"it may learn only into its own Learned tables, not {action.table}")
        if not 1 <= action.seconds <= 0xFFFF or action.limit < 1:
            raise FlowError("a learned flow lasts 1 to 65535 seconds, and needs a limit")
        for place, source in action.match:
            check_read(function, place)
            check_transfer(function, source, place)
        for place, source in action.load:
            check_write(function, place)
            check_transfer(function, source, place)

    def link(self, action: Learn, resolver: Resolver) -> Sequence[wire.Action]:
        specs = (
            spec(resolver.bits(place), source if isinstance(source, int) else resolver.bits(source))
            for spec, pairs in ((wire.LearnMatch, action.match), (wire.LearnLoad, action.load))
            for place, source in pairs
        )
        learn = wire.Learn(
            table=resolver.layout.numbers[action.table],
            priority=100,
            cookie=resolver.learning_cookie(),
            specs=tuple(specs),
            hard_timeout=action.seconds,
            limit=action.limit,
        )
        return [learn]

    def text(self, action: Learn) -> str:
        match, load = (
            ", ".join(f"{place.name}={getattr(source, 'name', source)}" for place, source in pairs)
            for pairs in (action.match, action.load)
        )
        return f"learn into {action.table} ({match}: set {load})"

    def reads(self, action: Learn) -> Sequence[Place]:
        sources = (source for _, source in (*action.match, *action.load))
        return [source for source in sources if not isinstance(source, int)]

    def unmet(self, action: Learn, match: Sequence[Term]) -> str | None:
        learned: list[Term] = []
        for index, (place, source) in enumerate((*action.match, *action.load)):
            if missing := first_unmet(learned, [place]):
                return f"in the learned flow, {missing}"
            if index < len(action.match) and isinstance(place, Field) and isinstance(source, int):
                learned.append(place.eq(source))
        return super().unmet(action, match)


# Conntrack.


class _Track(ActionType[Track]):
    """The handling of `Track`."""

    ends = tracks = True

    def check(self, action: Track, function: Function, table: AnyTable) -> None:
        _check_conntrack(function)
        check_jump(function, table, action.table, Table)

    def link(self, action: Track, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Conntrack(resolver.bits(PORT), table=resolver.layout.numbers[action.table])]

    def text(self, action: Track) -> str:
        return f"track, goto {action.table}"

    def unmet(self, action: Track, match: Sequence[Term]) -> str | None:
        return _unless_ip(match)


class _Commit(ActionType[Commit]):
    """The handling of `Commit`."""

    tracks = True

    def check(self, action: Commit, function: Function, table: AnyTable) -> None:
        _check_conntrack(function)
        if action.mark & ~function.conntrack_mark:
            raise FlowError(f"the mark {action.mark:#x} is outside its conntrack_mark")

    def link(self, action: Commit, resolver: Resolver) -> Sequence[wire.Action]:
        marking = (wire.SetField(CT_MARK, action.mark, action.mark),) if action.mark else ()
        return [wire.Conntrack(resolver.bits(PORT), commit=True, actions=marking)]

    def text(self, action: Commit) -> str:
        return f"commit with mark {action.mark:#x}"

    def unmet(self, action: Commit, match: Sequence[Term]) -> str | None:
        return _unless_ip(match)


def _unless_ip(match: Sequence[Term]) -> str | None:
    if missing_prerequisite(match, IP_FRAG):
        return "conntrack needs a match on IPv4 or IPv6 (eth_type)"
    return None


def _check_conntrack(function: Function) -> None:
    if function.slot is not Slot.FILTER:
        raise FlowError("only a function in the filter slot may use conntrack")


# Meters and queues.


class _Limit(ActionType[Limit]):
    """The handling of `Limit`."""

    stops = True

    def check(self, action: Limit, function: Function, table: AnyTable) -> None:
        _check_rate(action.rate)

    def link(self, action: Limit, resolver: Resolver) -> Sequence[wire.Action]:
        spec = MeterSpec(action.rate, action.burst, action.packets)
        # `ovs-ctl restart` can restore a meter only as a flow's first action, so each meter has a
        # flow of its own. `Linker.meter_flows` makes them.
        table = resolver.layout.numbers[Input.meters]
        return [wire.Resubmit(table, in_port=resolver.meter(spec, LIMITING))]

    def text(self, action: Limit) -> str:
        return f"limit to {action.rate} {'packets' if action.packets else 'kbit'}/s"


class _Enqueue(ActionType[Enqueue]):
    """The handling of `Enqueue`."""

    def check(self, action: Enqueue, function: Function, table: AnyTable) -> None:
        _check_rate(action.min_kbps)

    def link(self, action: Enqueue, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.SetQueue(resolver.queue(action))]

    def text(self, action: Enqueue) -> str:
        return f"guarantee {action.min_kbps} kbit/s on {action.physical_network}"


class _SendToAgent(ActionType[SendToAgent]):
    """The handling of `SendToAgent`."""

    watches = True

    def check(self, action: SendToAgent, function: Function, table: AnyTable) -> None:
        _check_rate(action.rate)

    def link(self, action: SendToAgent, resolver: Resolver) -> Sequence[wire.Action]:
        meter = resolver.meter(MeterSpec(action.rate, action.burst, True), f"agent:{action.topic}")
        return [wire.Controller(f"{resolver.function.name}:{action.topic}".encode(), meter=meter)]

    def text(self, action: SendToAgent) -> str:
        return f"send {action.topic or 'it'} to the agent, {action.rate}/s at most"


def _check_rate(rate: int) -> None:
    if rate < 1:
        raise FlowError(f"a rate must be at least 1, not {rate}")


# Handing packets to ports.


class _Redirect(ActionType[Redirect]):
    """The handling of `Redirect`."""

    ends = True

    def check(self, action: Redirect, function: Function, table: AnyTable) -> None:
        if function.direction == EGRESS and function.slot <= Slot.FILTER:
            raise FlowError("a redirect before the postfilter slot would skip the sender's filter")

    def link(self, action: Redirect, resolver: Resolver) -> Sequence[wire.Action]:
        return link_actions((*_address(action), Goto(Deflector.redirects)), resolver)

    def text(self, action: Redirect) -> str:
        return f"redirect to {action.port_id}"

    def takes(self, action: Redirect) -> str:
        return "redirects"


class _Reflect(ActionType[Reflect]):
    """The handling of `Reflect`."""

    ends = True

    def link(self, action: Reflect, resolver: Resolver) -> Sequence[wire.Action]:
        back = Move(SOURCE, DESTINATION), Set(READDRESS, 0), Goto(Deflector.redirects)
        return link_actions(back, resolver)

    def text(self, action: Reflect) -> str:
        return "reflect to the sender"

    def takes(self, action: Reflect) -> str:
        return "redirects"


class _Copy(ActionType[Copy]):
    """The handling of `Copy`."""

    watches = True

    def link(self, action: Copy, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Clone(link_actions((*_address(action), Goto(Deflector.copies)), resolver))]

    def text(self, action: Copy) -> str:
        return f"copy to {action.port_id}"


class _CopyToCollector(ActionType[CopyToCollector]):
    """The handling of `CopyToCollector`."""

    watches = True

    def link(self, action: CopyToCollector, resolver: Resolver) -> Sequence[wire.Action]:
        return _link_copy(resolver, Set(PORT, action.port_id), Goto(Input.deliver))

    def text(self, action: CopyToCollector) -> str:
        return f"copy to collector {action.port_id}"


class _CopyToPeer(ActionType[CopyToPeer]):
    """The handling of `CopyToPeer`."""

    watches = True

    def check(self, action: CopyToPeer, function: Function, table: AnyTable) -> None:
        if action.peer is not None:
            check_transfer(function, action.peer, DESTINATION)
        if not 0 <= (action.vlan or 0) < VLAN_PRESENT:
            raise FlowError(f"a VLAN is 0 to 4095, not {action.vlan}")

    def link(self, action: CopyToPeer, resolver: Resolver) -> Sequence[wire.Action]:
        peer = Set(DESTINATION, None) if action.peer is None else Move(action.peer, DESTINATION)
        steps: list[object] = [
            peer,
            Set(NETWORK, None),
            Set(FROM_UPLINK, 0),
            Set(TUN_ID, action.key),
        ]
        if action.vlan is not None:
            steps += wire.PushVlan(), Set(VLAN_VID, VLAN_PRESENT | action.vlan)
        return _link_copy(resolver, *steps, Goto(Output.route))

    def text(self, action: CopyToPeer) -> str:
        peer = "every peer" if action.peer is None else f"the peer in {action.peer.name}"
        tag = "" if action.vlan is None else f" and VLAN {action.vlan}"
        return f"copy to {peer} with key {action.key}{tag}"


class _CopyToSwitchPort(ActionType[CopyToSwitchPort]):
    """The handling of `CopyToSwitchPort`."""

    watches = True

    def link(self, action: CopyToSwitchPort, resolver: Resolver) -> Sequence[wire.Action]:
        address = Set(DESTINATION, switch_port_label(action.name))
        return _link_copy(resolver, address, Goto(Output.route))

    def text(self, action: CopyToSwitchPort) -> str:
        return f"copy to switch port {action.name}"


def _link_copy(resolver: Resolver, *steps: object) -> Sequence[wire.Action]:
    # OVS never outputs to the port that a packet came from, and a copy may have to go there.
    return [wire.Clone(link_actions((wire.CLEAR_IN_PORT, *steps), resolver))]


def _address(action: Redirect | Copy) -> tuple[Set, Set]:
    return Set(DESTINATION, action.port_id), Set(READDRESS, int(action.readdress))


# What only the stages may do.


class _Fork(ActionType[Fork]):
    """The handling of `Fork`."""

    def check(self, action: Fork, function: Function, table: AnyTable) -> None:
        raise FlowError(_refusal(action))

    def link(self, action: Fork, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Clone(link_actions(action.actions, resolver))]

    def text(self, action: Fork) -> str:
        return f"fork ({describe_actions(action.actions)})"


class _Fan(ActionType[Fan]):
    """The handling of `Fan`."""

    def check(self, action: Fan, function: Function, table: AnyTable) -> None:
        raise FlowError(_refusal(action))

    def link(self, action: Fan, resolver: Resolver) -> Sequence[wire.Action]:
        return _link_group("all", action.branches, resolver)

    def text(self, action: Fan) -> str:
        return f"each of ({' | '.join(map(describe_actions, action.branches))})"


class _Raw(ActionType[object]):
    """Anything else. From a stage it is an action of the switch's own."""

    def check(self, action: object, function: Function, table: AnyTable) -> None:
        raise FlowError(_refusal(action))

    def link(self, action: Any, resolver: Resolver) -> Sequence[wire.Action]:
        return [action]

    def text(self, action: object) -> str:
        return "forget in_port" if action == wire.CLEAR_IN_PORT else str(action)


def _refusal(action: object) -> str:
    if action == wire.NORMAL or (isinstance(action, str) and action.upper() == "NORMAL"):
        return "NORMAL would bypass the receivers' functions; end the flow with NEXT"
    if isinstance(action, wire.Output):
        return "a bare output would bypass the receiver's functions; use Redirect or Copy"
    if isinstance(action, wire.Resubmit):
        return "it may not jump to a table by number; use Goto or Call"
    return f"{action!r} is not one of the pipeline's actions"
