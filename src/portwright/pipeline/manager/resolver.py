"""Gives the numbers for the names in one flow: labels, meters, queues, groups and cookies."""

from collections.abc import Hashable
from hashlib import blake2b
from typing import Literal

from portwright.openflow import Bits, GroupSpec, MeterSpec, Term
from portwright.openflow.actions import Action
from portwright.openflow.fields import VLAN_VID
from portwright.pipeline.actions import Enqueue, Place
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import Function
from portwright.pipeline.registers import DROPPED_IN
from portwright.pipeline.tables import AnyTable, Label, Register

from .ids import Allocation, IdAllocator, Pool
from .layout import COOKIE_PREFIX, Layout

# A meter's flow is looked up as if its id were a port's number, and those end here.
METERS = "meter", range(1, 0xFF00)
# The purpose in the name of a `Limit` action's meter.
LIMITING = ""
# Queue 0 takes all other traffic, and Linux has no classes for higher numbers.
QUEUES = "queue", range(1, 0xF000)
GROUPS = "group", range(1, 0x1000000)


class Resolver:
    """The context in which one flow is linked.

    `owner` names what the flow is for, such as a port. Every number that is given out joins
    `claims`. `reusable` stays true while the result would be the same for any other owner.
    """

    __slots__ = ("_claims", "_ids", "_owner", "function", "layout", "reusable", "table")

    def __init__(
        self,
        layout: Layout,
        ids: IdAllocator,
        function: Function,
        table: AnyTable,
        owner: Hashable,
        claims: list[Allocation],
    ) -> None:
        self.layout = layout
        self.function = function
        self.table = table
        self.reusable = True
        self._ids = ids
        self._owner = owner
        self._claims = claims

    def bits(self, place: Place) -> Bits:
        if isinstance(place, Register):
            return self.layout.bits[place]
        if place is VLAN_VID:
            # Its top bit says that there is a tag, and OVS lets no action copy that bit.
            raise FlowError("vlan_vid can be matched and Set, but not moved, saved or learned")
        return Bits(place, 0, place.bits)

    def register_term(self, register: Register, value: Hashable) -> Term:
        bits, number = self.layout.bits[register], value
        largest = (1 << bits.width) - 1
        if value is None:
            number = 0
        elif register is DROPPED_IN and isinstance(value, AnyTable):
            number = self.layout.numbers[value]
        elif isinstance(register, Label):
            pool = self._ids.pool(register.pool, range(1, 1 << min(register.bits, 32)))
            number = self._claim(pool, value)
        if not isinstance(number, int) or not 0 <= number <= largest:
            raise FlowError(f"{value!r} does not fit the {register.bits} bits of {register}")
        return bits.field, number << bits.offset, largest << bits.offset

    def meter(self, spec: MeterSpec, purpose: str) -> int:
        body = spec.encode()
        name = self.function.name, self._owner, purpose, body.hex()
        return self._claim(self._ids.pool(*METERS), name, body)

    def queue(self, action: Enqueue) -> int:
        name = self.function.name, self._owner, action.physical_network, action.min_kbps
        return self._claim(self._ids.pool(*QUEUES), name)

    def group(self, kind: Literal["all", "select"], buckets: tuple[tuple[Action, ...], ...]) -> int:
        body = GroupSpec(kind, buckets).encode()
        name = self.function.name, blake2b(body, digest_size=12).hexdigest()
        return self._claim(self._ids.pool(*GROUPS), name, body)

    def learning_cookie(self) -> int:
        """OVS counts learned flows, and deletes them with the flow that taught them, by cookie."""
        self.reusable = False
        teacher = blake2b(repr((self.function.name, self._owner)).encode(), digest_size=6)
        return COOKIE_PREFIX | int.from_bytes(teacher.digest())

    def _claim(self, pool: Pool, name: Hashable, body: bytes = b"") -> int:
        self.reusable = False
        allocation = self._ids.claim(pool, name)
        allocation.body = body
        self._claims.append(allocation)
        return allocation.number
