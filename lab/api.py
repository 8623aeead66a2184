"""Neutron's REST API, for when the `openstack` client's seconds of start-up would be in the way."""

import http.client
import json
import socket
import time
from collections.abc import Callable, Iterable
from typing import Any

from portwright.testing import SandboxError, wait_until

from .processes import PATIENCE

PORT = 9696
# The lab has no Keystone, and we stand in for Nova too, which binds ports as a service.
_HEADERS = {"Content-Type": "application/json", "X-User-Id": "lab", "X-Roles": "admin,service"}
Resource = dict[str, Any]


class ApiError(SandboxError):
    """Neutron refused a request."""


class Api:
    """Collections are named as in a URL: `ports`, `security-groups`, `qos/policies`."""

    def __init__(self, make_socket: Callable[[int, int], socket.socket]) -> None:
        self._make_socket = make_socket

    def request(self, method: str, path: str, body: object = None) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        with self._make_socket(socket.AF_INET, socket.SOCK_STREAM) as connection.sock:
            connection.sock.settimeout(PATIENCE)
            connection.sock.connect(("127.0.0.1", PORT))
            data = None if body is None else json.dumps(body)
            connection.request(method, f"/v2.0/{path}", data, _HEADERS)
            with connection.getresponse() as response:
                text = response.read()
        if response.status >= http.client.BAD_REQUEST:
            raise ApiError(f"{method} {path}: {response.status} {text.decode()}")
        return json.loads(text) if text else None

    def create(self, collection: str, fields: Resource) -> Resource:
        noun = _noun(collection)
        return dict(self.request("POST", collection, {noun: fields})[noun])

    def update(self, collection: str, id_: str, fields: Resource) -> Resource:
        noun = _noun(collection)
        return dict(self.request("PUT", f"{collection}/{id_}", {noun: fields})[noun])

    def delete(self, collection: str, id_: str) -> None:
        self.request("DELETE", f"{collection}/{id_}")

    def find(self, collection: str, query: str = "") -> list[Resource]:
        return list(self.request("GET", f"{collection}?{query}")[_plural(collection)])

    def wait_for_status(self, port_ids: Iterable[str], status: str = "ACTIVE") -> None:
        query = "&".join(f"id={id_}" for id_ in port_ids)

        def reached() -> bool:
            ports = self.find("ports", f"{query}&fields=status")
            if {port["status"] for port in ports} == {status}:
                return True
            time.sleep(0.3)  # Each look costs the server as much as a port's report.
            return False

        wait_until(reached, f"ports to be {status}: {query}", PATIENCE / 2)


def _plural(collection: str) -> str:
    return collection.rpartition("/")[2].replace("-", "_")


def _noun(collection: str) -> str:
    plural = _plural(collection)
    return plural[:-3] + "y" if plural.endswith("ies") else plural[:-1]
