"""The rules that keep one function out of another's way, checked on each list of actions."""

from collections.abc import Sequence

from portwright.openflow import actions as wire
from portwright.openflow import fields
from portwright.pipeline.actions import (
    ENDINGS,
    Call,
    Commit,
    Copy,
    Goto,
    Learn,
    Limit,
    Move,
    Place,
    Pop,
    Push,
    Redirect,
    Reflect,
    SendToAgent,
    Set,
    Spread,
    Track,
)
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import Function
from portwright.pipeline.registers import DESTINATION, MANAGER
from portwright.pipeline.tables import (
    AnyTable,
    Declaration,
    Drops,
    Exit,
    Flow,
    Label,
    Learned,
    Lookup,
    Register,
    Slot,
    Table,
)

from .format import describe_action

_OBSERVING = (Set, Move, Push, Pop, Call, Copy, Learn, SendToAgent)
_TUNNEL = (fields.TUN_ID, fields.TUN_SRC, fields.TUN_DST)
MANAGED = (fields.IN_PORT, fields.METADATA, *fields.XREGS, *_TUNNEL)


def check_actions(function: Function, table: AnyTable, actions: Sequence[object]) -> None:
    for action in actions:
        _check_action(function, table, action)
    endings = [action for action in actions if isinstance(action, ENDINGS)]
    if not isinstance(table, Table):
        if stops := endings + [action for action in actions if isinstance(action, Limit)]:
            raise FlowError(f"{table} must return, so it cannot {describe_action(stops[0])}")
    elif len(endings) != 1 or not isinstance(actions[-1], ENDINGS):
        raise FlowError(
            "a flow must end, once, with NEXT, DONE, DROP, Goto, Track, Spread, Redirect or Reflect"
        )
    _check_stack(actions)


def malformation(flow: Flow) -> str | None:
    """The slip in a flow's shape that made linking it raise, if that is what happened."""
    terms = flow.match
    if not isinstance(terms, list | tuple) or not all(
        isinstance(term, tuple) and len(term) == 3 for term in terms
    ):
        return f"a match is a list of terms, not {terms!r}"
    try:
        hash(flow.actions)
    except TypeError:
        return "an action holds a list; use a tuple"
    return None


def check_read(function: Function, place: object) -> None:
    if isinstance(place, Register):
        _check_access(function, place, "read")
    elif not isinstance(place, fields.Field):
        raise FlowError(f"{place!r} is neither a header field nor a register")
    elif place in MANAGED:
        raise FlowError(f"{place.name} is the manager's; declare a Register, or use on_port")


def _check_access(function: Function, declaration: Declaration, verb: str) -> None:
    owner = declaration.owner
    if owner == function.name:
        return
    if not declaration.public:
        raise FlowError(f"it may not {verb} {declaration}, which {owner} keeps private")
    if owner != MANAGER and owner not in function.needs and declaration not in function.needs:
        raise FlowError(f"to {verb} {declaration}, it must list {owner} in its needs")


def _check_write(function: Function, place: Place) -> None:
    if not isinstance(place, Register):
        check_read(function, place)
    elif place.owner != function.name and (place, function.slot) != (DESTINATION, Slot.FORWARDING):
        raise FlowError(f"it may not write {place}, a field of {place.owner}")


def _check_transfer(function: Function, source: Place | int, target: Place) -> None:
    if isinstance(source, int):
        if isinstance(target, Label) or not 0 <= source < 1 << target.bits:
            raise FlowError(f"{source} does not fit {target.name}")
        return
    check_read(function, source)
    pools = [place.pool if isinstance(place, Label) else None for place in (source, target)]
    if source.bits != target.bits or pools[0] != pools[1]:
        raise FlowError(f"{source.name} and {target.name} do not hold the same kind of value")


def _check_jump(function: Function, table: AnyTable, target: AnyTable, kind: type) -> None:
    if target.owner != function.name:
        raise FlowError(f"it may not jump into {target}, a table of {target.owner}")
    if not isinstance(target, kind):
        raise FlowError(f"{target} is not a {kind.__name__}")
    own = function.declared(AnyTable)
    if isinstance(table, kind) and own.index(target) <= own.index(table):
        raise FlowError(f"{target} is not declared after {table}, so the jump could loop")


def _check_action(function: Function, table: AnyTable, action: object) -> None:
    if isinstance(table, Drops) and not isinstance(action, _OBSERVING):
        raise FlowError(f"{table} sees dropped packets, and cannot {describe_action(action)}")
    match action:
        case Exit():
            pass
        case Goto(target):
            _check_jump(function, table, target, Table)
        case Call(target) if isinstance(target, Lookup) and target.owner != function.name:
            _check_access(function, target, "call")
        case Call(target):
            _check_jump(function, table, target, Lookup)
        case Set(place) | Pop(place):
            _check_write(function, place)
        case Push(place):
            check_read(function, place)
        case Move(source, target):
            _check_write(function, target)
            _check_transfer(function, source, target)
        case Track() | Commit() if function.slot is not Slot.FILTER:
            raise FlowError("only a function in the filter slot may use conntrack")
        case Track(target):
            _check_jump(function, table, target, Table)
        case Commit(mark) if mark & ~function.conntrack_mark:
            raise FlowError(f"the mark {mark:#x} is outside its conntrack_mark")
        case Redirect() if function.direction == "egress" and function.slot <= Slot.FILTER:
            raise FlowError("a redirect before the postfilter slot would skip the sender's filter")
        case Commit() | Redirect() | Reflect() | Copy():
            pass
        case Limit(rate) | SendToAgent(rate=rate):
            if rate < 1:
                raise FlowError(f"a rate must be at least 1, not {rate}")
        case Spread(branches):
            _check_branches(function, table, branches)
        case Learn():
            _check_learn(function, action)
        case _:
            raise FlowError(_refusal(action))


def _check_branches(
    function: Function, table: AnyTable, branches: Sequence[Sequence[object]]
) -> None:
    if not branches:
        raise FlowError("a Spread needs a branch")
    for branch in branches:
        check_actions(function, table, branch)
        if not all(isinstance(action, Set) for action in branch[:-1]):
            raise FlowError("a branch of a Spread can only Set fields before it ends")


def _check_learn(function: Function, learn: Learn) -> None:
    if learn.table.owner != function.name or not isinstance(learn.table, Learned):
        raise FlowError(f"it may learn only into its own Learned tables, not {learn.table}")
    if not 1 <= learn.seconds <= 0xFFFF or learn.limit < 1:
        raise FlowError("a learned flow lasts 1 to 65535 seconds, and needs a limit")
    for place, source in learn.match:
        check_read(function, place)
        _check_transfer(function, source, place)
    for place, source in learn.load:
        _check_write(function, place)
        _check_transfer(function, source, place)


def _check_stack(actions: Sequence[object]) -> None:
    saved: list[Place] = []
    for action in actions:
        if isinstance(action, Push):
            saved.append(action.place)
        elif isinstance(action, Pop) and (not saved or saved.pop().bits != action.place.bits):
            raise FlowError(f"unbalanced stack: no Push matches the Pop of {action.place.name}")
    if saved:
        raise FlowError(f"unbalanced stack: {saved[-1].name} is pushed and never popped")


def _refusal(action: object) -> str:
    if action == wire.NORMAL or (isinstance(action, str) and action.upper() == "NORMAL"):
        return "NORMAL would bypass the receivers' functions; end the flow with NEXT"
    if isinstance(action, wire.Output):
        return "a bare output would bypass the receiver's functions; use Redirect or Copy"
    if isinstance(action, wire.Resubmit):
        return "it may not jump to a table by number; use Goto or Call"
    return f"{action!r} is not one of the pipeline's actions"
