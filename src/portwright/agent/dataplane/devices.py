"""Which interface of the bridge belongs to which port."""

from collections.abc import Mapping

from portwright.ovsdb import Interface


class Devices:
    """The bridge's interfaces, indexed by the port whose id they carry."""

    def __init__(self) -> None:
        self.interfaces: dict[str, Interface] = {}
        self._by_port: dict[str, dict[str, Interface]] = {}

    def update(self, changes: Mapping[str, Interface | None]) -> dict[str, Interface | None]:
        """Returns the new device of each port whose device has changed, or been replaced."""
        before: dict[str, Interface | None] = {}
        for name, new in changes.items():
            old = self.interfaces.pop(name, None)
            for id_ in (interface.iface_id for interface in (old, new) if interface):
                if id_ is not None and id_ not in before:
                    before[id_] = self.device(id_)
            if old is not None and old.iface_id is not None:
                del self._by_port[old.iface_id][name]
                if not self._by_port[old.iface_id]:
                    del self._by_port[old.iface_id]
            if new is not None:
                self.interfaces[name] = new
                if new.iface_id is not None:
                    self._by_port.setdefault(new.iface_id, {})[name] = new
        after = {id_: self.device(id_) for id_ in before}
        return {id_: new for id_, new in after.items() if _identity(new) != _identity(before[id_])}

    def port_ids(self) -> list[str]:
        return list(self._by_port)

    def device(self, port_id: str) -> Interface | None:
        """Of several working interfaces with the port's id, the newest: OVS numbers upward."""
        working = (i for i in self._by_port.get(port_id, {}).values() if i.ofport is not None)
        return max(working, key=lambda interface: interface.ofport or 0, default=None)

    def warnings(self, port_id: str) -> list[str]:
        chosen = self.device(port_id)
        return [
            f"interface {other.name} has this port's id too, and is closed"
            if other.ofport is not None
            else f"interface {other.name} does not work: {other.error or 'it has no ofport yet'}"
            for other in self._by_port.get(port_id, {}).values()
            if other is not chosen
        ]


def _identity(interface: Interface | None) -> object:
    return interface and (interface.uuid, interface.name, interface.ofport)
