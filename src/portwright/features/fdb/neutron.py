"""The stock agent's `fdb` extension."""

from collections.abc import Mapping
from typing import Any

from portwright.neutron.adapter import Adapter, ConfigError

_MAPPINGS = ("fdb", "shared_physical_device_mappings")


class FdbAdapter(Adapter):
    """Gives the feature its NICs. It needs nothing from the server."""

    extension = "fdb"
    options = (_MAPPINGS,)

    def settings(self) -> Mapping[str, Any]:
        devices: dict[str, list[str]] = {}
        for mapping in self.stock[_MAPPINGS] or [""]:
            network, _, device = (word.strip() for word in mapping.partition(":"))
            if not network or not device:
                place = "[{}] {}".format(*_MAPPINGS)
                raise ConfigError(f"{place}: expected NETWORK:DEVICE, not {mapping!r}")
            devices.setdefault(network, []).append(device)
        return {"devices": devices}
