"""Neutron's REST API, for when the `openstack` client's seconds of start-up would be in the way."""

import http.client
import json
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from portwright.testing import SandboxError, wait_until

from .processes import PATIENCE

PORT = 9696
# The lab has no Keystone, and we stand in for Nova too, which binds ports as a service.
_HEADERS = {"X-User-Id": "lab", "X-Roles": "admin,service"}
Resource = dict[str, Any]


class ApiError(SandboxError):
    """A service refused a request."""


class Api:
    """A REST client, for Neutron unless `url` names another service.

    Collections are named as in a URL: `ports`, `security-groups`, `qos/policies`.
    """

    def __init__(
        self,
        make_socket: Callable[[int, int], socket.socket],
        url: str = f"http://127.0.0.1:{PORT}/v2.0",
        headers: Mapping[str, str] = _HEADERS,
    ) -> None:
        self._make_socket = make_socket
        self._url = urlsplit(url)
        self._headers = headers

    def request(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        _, text = self.exchange(method, path, data)
        return json.loads(text) if text else None

    def exchange(
        self, method: str, path: str, data: bytes | None, content_type: str = "application/json"
    ) -> tuple[http.client.HTTPMessage, bytes]:
        """Returns the reply's headers and its body."""
        connection = http.client.HTTPConnection(self._url.netloc)
        with self._make_socket(socket.AF_INET, socket.SOCK_STREAM) as connection.sock:
            connection.sock.settimeout(PATIENCE)
            connection.sock.connect((connection.host, connection.port))
            headers = {"Content-Type": content_type, **self._headers}
            connection.request(method, f"{self._url.path}/{path}", data, headers)
            with connection.getresponse() as response:
                text = response.read()
        if response.status >= http.client.BAD_REQUEST:
            raise ApiError(f"{method} {path}: {response.status} {text.decode()}")
        return response.headers, text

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
