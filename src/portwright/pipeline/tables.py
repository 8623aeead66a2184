"""What a function declares as class attributes: its tables and its register fields.

A declaration is a name. The manager gives it a number or a place, which no function ever sees.
"""

import copy
from collections.abc import Hashable, Sequence
from enum import Enum, IntEnum
from typing import Self, TypeAlias

from msgspec import Struct

from portwright.openflow.fields import Field


class Slot(IntEnum):
    """Where a function stands in its direction.

    `FORWARDING` follows egress only. Its functions choose where a packet goes, so they must see
    what every other egress function has made of it.
    """

    PREFILTER = 1
    FILTER = 2
    POSTFILTER = 3
    FORWARDING = 4


class Role(IntEnum):
    """The most that a function does to a packet. Within a slot, functions run in this order."""

    WATCH = 1  # It copies, counts or reports packets, and leaves them as they are.
    CHANGE = 2  # It rewrites headers, or limits a rate.
    TAKE = 3  # It drops, consumes, answers or redirects packets.

    def __str__(self) -> str:
        return self.name.lower()


class Exit(Enum):
    """The plain ways for a packet to leave a table."""

    NEXT = "next"  # The function's next table; after its last, the next function.
    DONE = "done"  # The next function.
    DROP = "drop"
    CONSUME = "consume"  # The function has dealt with the packet, so no `Drops` table sees it.

    def __str__(self) -> str:
        return self.value


NEXT, DONE, DROP, CONSUME = Exit.NEXT, Exit.DONE, Exit.DROP, Exit.CONSUME


class Declaration:
    """A table or a register, named after the class attribute that holds it."""

    owner = ""
    name = ""
    public = False

    def bound(self, owner: str, name: str) -> Self:
        """A copy that belongs to one function, so that subclasses share no table or field."""
        own = copy.copy(self)
        own.owner, own.name = owner, name
        return own

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"


class Register(Declaration):
    """Bits that travel with a packet. They are 0 when it enters the owner's direction.

    Only the owner writes them. If they are `public`, functions that need the owner may read them.
    """

    def __init__(self, bits: int = 1, *, public: bool = False) -> None:
        if not 1 <= bits <= 64:
            raise ValueError(f"a register field has 1 to 64 bits, not {bits}")
        self.bits = bits
        self.public = public

    def eq(self, value: Hashable) -> "Term":
        return self, value, 0


class Label(Register):
    """A register that holds a name: any hashable value with a stable `repr`, or `None`.

    The manager numbers each name for as long as some flow uses it.
    """

    def __init__(self, bits: int = 20, *, public: bool = False, pool: str | None = None) -> None:
        super().__init__(bits, public=public)
        self._pool = pool

    @property
    def pool(self) -> str:
        """Labels of one pool and width number names alike, so one can be moved to another."""
        return f"{self._pool or self}:{self.bits}"


Term: TypeAlias = tuple[Field | Register, Hashable, int]


class Flow(Struct, frozen=True):
    """One flow, in names. Make it with `table.flow`."""

    table: "AnyTable"
    priority: int
    match: Sequence[Term]
    actions: tuple[object, ...]


class AnyTable(Declaration):
    """A table of any kind."""

    def flow(self, match: Sequence[Term], *actions: object, priority: int = 100) -> Flow:
        """A flow in this table. Of those that match a packet, the highest `priority` runs."""
        return Flow(self, priority, match, actions)


class Table(AnyTable):
    """A table that packets pass through. They enter a function at the first that it declares."""

    def __init__(self, *, miss: Exit) -> None:
        if not isinstance(miss, Exit):
            raise TypeError(f"a table's miss is NEXT, DONE, DROP or CONSUME, not {miss!r}")
        self.miss = miss


class Lookup(AnyTable):
    """A table to `Call`. Its flows run their actions and return; a miss just returns."""

    def __init__(self, *, public: bool = False) -> None:
        self.public = public


class Learned(Lookup):
    """A lookup that `Learn` actions fill from traffic."""


class Drops(AnyTable):
    """Sees each packet that a function of this direction drops. It cannot save the packet."""


class Unclaimed(AnyTable):
    """Sees each packet from another host that belongs to no network here, before it is dropped.

    Its flows may match `fields.TUN_ID`.
    """
