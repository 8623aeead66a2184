"""What a feature can ask for in the switch's database."""

from collections.abc import Mapping

from msgspec import Struct


class SwitchPort(Struct, frozen=True):
    """A port with one interface, such as a patch port or a tunnel.

    The agent adds it once `bridge` exists, repairs it, and deletes it when no object asks for it.
    Without a `bridge` it goes on the integration bridge. `tag` makes it a VLAN access port.
    With `only_with`, it stands only while that bridge exists, and its absence is no fault.
    """

    name: str
    type: str
    bridge: str | None = None
    options: Mapping[str, str] = {}
    external_ids: Mapping[str, str] = {}
    tag: int | None = None
    only_with: str | None = None
