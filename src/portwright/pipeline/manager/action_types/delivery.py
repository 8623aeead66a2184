"""Actions that hand a packet, or a copy of it, to a port or a tunnel peer."""

from collections.abc import Sequence

from portwright.openflow import actions as wire
from portwright.openflow.fields import (
    TUN_ID,
    VLAN_PRESENT,
    VLAN_VID,
)
from portwright.pipeline.actions import (
    Copy,
    CopyToCollector,
    CopyToPeer,
    CopyToSwitchPort,
    Goto,
    Move,
    Redirect,
    Reflect,
    Set,
)
from portwright.pipeline.batch import switch_port_label
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import EGRESS, Function
from portwright.pipeline.manager.resolver import Resolver
from portwright.pipeline.manager.validate import check_transfer
from portwright.pipeline.registers import (
    DESTINATION,
    FROM_UPLINK,
    NETWORK,
    PORT,
    READDRESS,
    SOURCE,
)
from portwright.pipeline.stages import Deflector, Input, Output
from portwright.pipeline.tables import (
    AnyTable,
    Slot,
)

from .base import ActionType, link_actions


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
