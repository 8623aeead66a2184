"""Reads the output of `ofproto/trace`: which tables a packet met, and what became of it. No I/O."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from portwright.model import Direction
from portwright.openflow import Term
from portwright.openflow.fields import XREGS
from portwright.pipeline import DESTINATION
from portwright.pipeline.manager.manager import Manager
from portwright.pipeline.stages import DISCARD, Deflector, Input, Output, Stage
from portwright.pipeline.tables import AnyTable

from .flows import name_terms

_STEP = re.compile(r"^( *)(\d+)\. (?:No match\.?|(.*?),? ?priority (\d+).*)$", re.MULTILINE)
_REGISTER = re.compile(r"reg(\d+)=(\w+)(?:/(\w+))?")
_WRITE = re.compile(r"set_field:(\S+)->(?!xreg|ct_|in_port)(\w+)")
_NOTE = re.compile(r"note:([0-9a-f.]+)")
_PEER = re.compile(r"set_field:(\S+)->tun_(?:ipv6_)?dst")


class Step(NamedTuple):
    """One table lookup. `match` is `None` for a miss, and `depth` grows inside a call or a copy."""

    depth: int
    number: int
    table: AnyTable | None
    match: str | None
    priority: int
    actions: str


class Journey(NamedTuple):
    """A packet's way through one direction of one port.

    `by` is the function that dropped or took it. `effects` says what each extension did.
    """

    outcome: Literal["passed", "dropped", "redirected", "taken"]
    by: str | None
    effects: list[str]
    path: list[dict[str, object]]


def read_journey(manager: Manager, output: str, direction: Direction) -> Journey:
    goal = Output.route if direction == "egress" else Input.deliver
    exits = set(manager.layout.exits.values())
    steps = list(_without_direct_copies(manager, _of_the_original(manager, output)))
    path: list[dict[str, object]] = []
    effects: list[str] = []
    owner = None
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        table = step.table
        if table in DISCARD.values():
            return Journey("dropped", owner, effects, path)
        if table in (Deflector.redirects, Deflector.copies):
            target = _receiver(manager, following)
            if table is Deflector.copies:
                effects.append(f"{owner} copies it to {target}")
                continue
            effects.append(f"{owner} redirects it to {target}")
            return Journey("redirected", owner, effects, path)
        if table in exits or (table is Deflector.retag and effects):
            continue
        path.append(
            {
                "function": table.owner if table else None,
                "table": step.number,
                "table_name": table.name if table else None,
                "match": None if step.match is None else _named(manager, step.match),
            }
        )
        if table is goal and step.match is not None:
            return Journey("passed", None, effects, path)
        if table is Input.meters:
            effects.append(f"{owner} limits its rate")
        if table is not None and not _is_stage(manager, table):
            owner = table.owner
            effects += _effects(owner, step)
    last = steps[-1] if steps else None
    if last and last.table and last.priority and not _is_stage(manager, last.table):
        return Journey("taken", owner, effects, path)
    return Journey("dropped", last.table.owner if last and last.table else None, effects, path)


def tunnel_peers(output: str) -> list[str]:
    """The tunnel endpoints to which the switch would send the packet."""
    return sorted(set(_PEER.findall(output)))


def _steps(manager: Manager, output: str) -> Iterator[Step]:
    found = list(_STEP.finditer(output))
    for step, end in zip(found, [*(each.start() for each in found[1:]), None], strict=False):
        actions = output[step.end() : end].partition("\n\n")[0]
        table = manager.layout.tables.get(int(step[2]))
        # A table's number is padded to two places, and each level of nesting is four.
        yield Step(len(step[1]) // 4, int(step[2]), table, step[3], int(step[4] or 0), actions)


def _of_the_original(manager: Manager, output: str) -> Iterator[Step]:
    """Leaves out a copy's way, but for the two steps that say where the copy goes."""
    copy_depth, seen = None, 0
    for step in _steps(manager, output):
        if step.table is Deflector.copies:
            copy_depth, seen = step.depth, 0
        elif copy_depth is not None and step.depth < copy_depth:
            copy_depth = None
        seen += 1
        if copy_depth is None or seen <= 2:
            yield step


def _without_direct_copies(manager: Manager, steps: Iterable[Step]) -> Iterator[Step]:
    """Leaves out the way of a copy that a function hands straight to a port or a tunnel.

    The original comes to those two tables only from a stage, or from a function's exit.
    """
    exits = set(manager.layout.exits.values())
    inside_function = in_copy = False
    for step in steps:
        if step.table is not None and not _is_stage(manager, step.table):
            inside_function, in_copy = step.table not in exits, False
        else:
            in_copy |= inside_function and step.table in (Output.route, Input.deliver)
            inside_function = False
        if not in_copy:
            yield step


def _is_stage(manager: Manager, table: AnyTable) -> bool:
    return isinstance(manager.layout.functions[table.owner], Stage)


def _effects(owner: str, step: Step) -> Iterator[str]:
    for note in _NOTE.findall(step.actions):
        text = bytes.fromhex(note.replace(".", "")).rstrip(b"\0").decode(errors="replace")
        yield f"{owner} {text}"
    for value, field in _WRITE.findall(step.actions.partition("clone(")[0]):
        yield f"{owner} sets {field} to {value}"
    if "controller(" in step.actions:
        yield f"{owner} hands it to the agent"


def _receiver(manager: Manager, step: Step | None) -> str:
    if step is None or step.table is not Deflector.retag or not step.priority:
        return "a port that is not up here"
    return f"port {manager.read_registers(_terms(step.match or '')).get(DESTINATION)}"


def _terms(match: str) -> list[Term]:
    """The trace prints registers in 32-bit halves."""
    words: dict[int, tuple[int, int]] = {}
    for number, value, mask in _REGISTER.findall(match):
        index, low_half = divmod(int(number), 2)
        shift, (values, masks) = 0 if low_half else 32, words.get(index, (0, 0))
        words[index] = (
            values | int(value, 0) << shift,
            masks | int(mask or "0xffffffff", 0) << shift,
        )
    return [(XREGS[index], *word) for index, word in words.items()]


def _named(manager: Manager, match: str) -> str:
    others = [word for word in match.split(",") if word and not _REGISTER.fullmatch(word)]
    return ", ".join(name_terms(manager, _terms(match)) + others) or "any"
