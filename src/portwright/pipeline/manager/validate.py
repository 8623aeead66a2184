"""The rules that keep one function out of another's way: what it may read, write and jump to."""

from portwright.openflow import fields
from portwright.pipeline.actions import Place
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import Function
from portwright.pipeline.registers import DESTINATION, MANAGER
from portwright.pipeline.tables import AnyTable, Declaration, Flow, Label, Register, Slot

_TUNNEL = (fields.TUN_ID, fields.TUN_SRC, fields.TUN_DST, fields.TUN_IPV6_SRC, fields.TUN_IPV6_DST)
MANAGED = (fields.IN_PORT, fields.METADATA, *fields.XREGS, *_TUNNEL)
_READ_ONLY = (
    *(fields.ETH_TYPE, fields.IP_FRAG, fields.IP_PROTO, fields.TCP_FLAGS),
    *(field for field in fields.ALL_FIELDS if field.name.startswith("ct_")),
)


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
        check_access(function, place, "read")
    elif not isinstance(place, fields.Field):
        raise FlowError(f"{place!r} is neither a header field nor a register")
    elif place in MANAGED:
        raise FlowError(f"{place.name} is the manager's; declare a Register, or use on_port")


def check_access(function: Function, declaration: Declaration, verb: str) -> None:
    owner = declaration.owner
    if owner == function.name:
        return
    if not declaration.public:
        raise FlowError(f"it may not {verb} {declaration}, which {owner} keeps private")
    if owner != MANAGER and owner not in function.needs and declaration not in function.needs:
        raise FlowError(f"to {verb} {declaration}, it must list {owner} in its needs")


def check_write(function: Function, place: Place) -> None:
    if not isinstance(place, Register):
        check_read(function, place)
        if place in _READ_ONLY:
            raise FlowError(f"Open vSwitch lets no flow write {place.name}")
    elif place.owner != function.name and (place, function.slot) != (DESTINATION, Slot.FORWARDING):
        raise FlowError(f"it may not write {place}, a field of {place.owner}")


def check_transfer(function: Function, source: Place | int, target: Place) -> None:
    if isinstance(source, int):
        if isinstance(target, Label) or not 0 <= source < 1 << target.bits:
            raise FlowError(f"{source} does not fit {target.name}")
        return
    check_read(function, source)
    pools = [place.pool if isinstance(place, Label) else None for place in (source, target)]
    if source.bits != target.bits or pools[0] != pools[1]:
        raise FlowError(f"{source.name} and {target.name} do not hold the same kind of value")


def check_jump(function: Function, table: AnyTable, target: AnyTable, kind: type) -> None:
    if target.owner != function.name:
        raise FlowError(f"it may not jump into {target}, a table of {target.owner}")
    if not isinstance(target, kind):
        raise FlowError(f"{target} is not a {kind.__name__}")
    own = function.declared(AnyTable)
    if isinstance(table, kind) and own.index(target) <= own.index(table):
        raise FlowError(f"{target} is not declared after {table}, so the jump could loop")
