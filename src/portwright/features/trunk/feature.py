"""Joins each trunk's bridge to the integration bridge, with one patch pair for each port.

The guest's device is on a bridge of its own, a plain learning switch. The parent's pair is an
access port for untagged frames, and a subport's pair for its VLAN. The inner ends carry the ports'
ids, so to the pipeline they are ordinary devices. Names and ids are those of Neutron's own agent,
so that a host can be adopted and released with its trunks.
"""

from collections.abc import Iterator
from hashlib import sha256

from portwright.feature import Feature, StateView, SwitchPort
from portwright.model import Port, key_of

from .model import UUID, Subport, Trunk


class Trunks(Feature):
    """Wires the parents and subports of trunks. It never makes or deletes a trunk's bridge."""

    name = "trunk"
    kinds = (Trunk, Subport)
    on_by_default = True
    neutron = "portwright.features.trunk.neutron:TrunkAdapter"
    switch_port_prefixes = ("tpi-", "tpt-", "spi-", "spt-")

    def resources(self, value: Trunk | Subport, state: StateView) -> Iterator[SwitchPort]:
        if isinstance(value, Trunk):
            if value.fault is not None:
                state.warn(f"its subports are not wired: {value.fault}")
            if (parent := state.get(Port, value.port_id)) and state.is_local(parent):
                yield from _pair(value, value.port_id, 0, state)
                for sub in value.sub_ports if value.fault is None else ():
                    yield from _pair(
                        value, sub.port_id, sub.segmentation_id, state, sub.mac_address
                    )
        elif value.fault is not None:
            state.warn(f"it is not wired: {value.fault}")
        elif trunk := state.get(Trunk, value.trunk_id):
            # Under Neutron, a trunk is in the state only while its parent is on this host.
            yield from _pair(trunk, value.id, value.segmentation_id, state)

    def status(self, state: StateView) -> Iterator[str]:
        for trunk in state.all(Trunk):
            count = len(trunk.sub_ports) + len(state.referring_to(key_of(trunk), Subport))
            yield f"{trunk.id} on {trunk.bridge}: parent {trunk.port_id}, subports: {count}"


def _pair(
    trunk: Trunk, port_id: str, tag: int, state: StateView, mac: str | None = None
) -> list[SwitchPort]:
    """The parent has tag 0."""
    # Two long names often start alike, but two UUIDs do not.
    fits = len(port_id) <= 11 or UUID.fullmatch(port_id)
    short = (port_id if fits else sha256(port_id.encode()).hexdigest())[:11]
    inner, outer = (f"{'sp' if tag else 'tp'}{end}-{short}" for end in "it")
    if mac is None and (port := state.get(Port, port_id)):
        mac = port.mac_address
    ids = {"iface-id": port_id} | ({"attached-mac": mac} if mac else {})
    return [
        SwitchPort(inner, "patch", None, {"peer": outer}, ids, only_with=trunk.bridge),
        SwitchPort(outer, "patch", trunk.bridge, {"peer": inner}, ids, tag, only_with=trunk.bridge),
    ]
