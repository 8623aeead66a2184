"""A log object, in the fields of Neutron's log API."""

from collections.abc import Mapping
from typing import Literal

from portwright.model import Id, Key, Object, Port


class Log(Object, frozen=True):
    """Asks for a log of one port (`target_id`), of a security group's ports (`resource_id`), or of
    one group at one port. With neither, it covers its project, or all ports if it has none."""

    section = "logs"
    noun = "log"

    resource_type: Literal["security_group"] = "security_group"
    resource_id: Id | None = None
    target_id: Id | None = None
    event: Literal["ACCEPT", "DROP", "ALL"] = "ALL"
    enabled: bool = True

    def references(self) -> Mapping[Key, str]:
        named = {
            "resource_id": ("security_groups", self.resource_id),
            "target_id": ("ports", self.target_id),
        }
        return {(kind, id_): field for field, (kind, id_) in named.items() if id_ is not None}

    def covers(self, port: Port) -> bool:
        if self.target_id is not None:
            return self.target_id == port.id
        if self.resource_id is not None:
            return self.resource_id in port.security_groups
        return self.project_id in ("", port.project_id)
