"""Actions that read and write fields and registers."""

from collections.abc import Sequence

from portwright.openflow import Term, missing_prerequisite
from portwright.openflow import actions as wire
from portwright.openflow.fields import (
    ETH_TYPE,
    MPLS_LABEL,
    VLAN_PCP,
    VLAN_PRESENT,
    VLAN_VID,
    Field,
)
from portwright.pipeline.actions import (
    Hash,
    Learn,
    Move,
    Place,
    Pop,
    PopMpls,
    PopVlan,
    Push,
    Set,
)
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import INGRESS, Function
from portwright.pipeline.manager.format import describe_term
from portwright.pipeline.manager.resolver import Resolver
from portwright.pipeline.manager.validate import check_read, check_transfer, check_write
from portwright.pipeline.tables import (
    AnyTable,
    Label,
    Learned,
    Register,
    Slot,
)

from .base import ActionType, first_unmet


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


class _PopMpls(ActionType[PopMpls]):
    """The handling of `PopMpls`."""

    def check(self, action: PopMpls, function: Function, table: AnyTable) -> None:
        if (function.direction, function.slot) != (INGRESS, Slot.PREFILTER):
            raise FlowError("only an ingress prefilter may PopMpls, so that filters see the packet")

    def link(self, action: PopMpls, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.PopMpls(ETH_TYPE.eq(action.ethertype)[1])]

    def text(self, action: PopMpls) -> str:
        return "remove the MPLS label"

    def writes(self, action: PopMpls) -> Sequence[Place]:
        return [MPLS_LABEL, ETH_TYPE]


class _Hash(ActionType[Hash]):
    """The handling of `Hash`."""

    def check(self, action: Hash, function: Function, table: AnyTable) -> None:
        target = action.target
        if not isinstance(target, Register) or isinstance(target, Label) or target.bits > 16:
            raise FlowError(f"a Hash fills a Register of at most 16 bits, not {target!r}")
        check_write(function, target)

    def link(self, action: Hash, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Multipath(resolver.bits(action.target), action.ports)]

    def text(self, action: Hash) -> str:
        return f"hash the {'connection' if action.ports else 'addresses'} into {action.target.name}"

    def writes(self, action: Hash) -> Sequence[Place]:
        return [action.target]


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
