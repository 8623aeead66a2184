"""Net devices, through pyroute2. Errors are PlugError, in the kernel's words."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .errors import PlugError

_IFF_UP = 1
_RTEXT_FILTER_VF = 1


@dataclass(frozen=True)
class LinkState:
    """A device as it stands. `master` and `lower` are indexes; `data` depends on the `kind`."""

    index: int
    name: str
    kind: str | None
    alias: str | None
    address: str | None
    mtu: int
    up: bool
    carrier: bool
    master: int
    lower: int | None
    data: Mapping[str, Any]


@dataclass(frozen=True)
class VfState:
    """A virtual function, as its physical function sees it."""

    mac: str
    vlan: int
    trusted: bool


class Links:
    """The devices of the network namespace in which this was made."""

    def __init__(self) -> None:
        try:
            from pyroute2 import AsyncIPRoute
        except ImportError:
            raise PlugError("changing net devices needs pyroute2 0.9 or newer") from None

        self._route = AsyncIPRoute(groups=0)
        self._route.socket  # noqa: B018  (opens it now, in the present namespace)

    def close(self) -> None:
        self._route.close()

    async def find(self, name: str) -> LinkState | None:
        message = await self._get(name)
        return None if message is None else _link_state(message)

    async def with_alias(self, alias: str) -> list[LinkState]:
        with _errors():
            links = [_link_state(message) async for message in await self._route.link("dump")]
        return [link for link in links if link.alias == alias]

    async def require(self, name: str) -> LinkState:
        if (link := await self.find(name)) is None:
            raise PlugError(f"there is no device {name}")
        return link

    async def add(self, name: str, kind: str, **attributes: Any) -> None:
        with _errors():
            await self._route.link("add", ifname=name, kind=kind, **attributes)

    async def change(self, link: LinkState, **attributes: Any) -> None:
        with _errors():
            await self._route.link("set", index=link.index, **attributes)

    async def delete(self, link: LinkState) -> None:
        with _errors():
            await self._route.link("del", index=link.index)

    async def virtual_function(self, physical: str, number: int) -> VfState:
        message = await self._get(physical, ext_mask=_RTEXT_FILTER_VF)
        listing = message.get_attr("IFLA_VFINFO_LIST") if message else None
        for info in listing.get_attrs("IFLA_VF_INFO") if listing else ():
            if (mac := info.get_attr("IFLA_VF_MAC"))["vf"] == number:
                trust = info.get_attr("IFLA_VF_TRUST") or {}
                vlan = info.get_attr("IFLA_VF_VLAN")["vlan"]
                return VfState(mac["mac"], vlan, trust.get("trust") == 1)
        raise PlugError(f"{physical} has no virtual function {number}")

    async def change_virtual_function(
        self, physical: str, number: int, field: str, value: object
    ) -> None:
        """Sets one field of `VfState`."""
        attribute = {
            "mac": ("IFLA_VF_MAC", {"vf": number, "mac": value}),
            "vlan": ("IFLA_VF_VLAN", {"vf": number, "vlan": value, "qos": 0}),
            "trusted": ("IFLA_VF_TRUST", {"vf": number, "trust": int(bool(value))}),
        }[field]
        listing = {"attrs": [("IFLA_VF_INFO", {"attrs": [attribute]})]}
        await self.change(await self.require(physical), IFLA_VFINFO_LIST=listing)

    async def _get(self, name: str, **options: Any) -> Any:
        with _errors(ignore=errno.ENODEV):
            return (await self._route.link("get", ifname=name, **options))[0]
        return None


@contextmanager
def _errors(ignore: int | None = None) -> Iterator[None]:
    from pyroute2 import NetlinkError

    try:
        yield
    except (NetlinkError, OSError) as error:
        code = error.errno if isinstance(error, OSError) else error.code
        if code is None or code != ignore:
            advice = " (plugging needs CAP_NET_ADMIN)" if code == errno.EPERM else ""
            raise PlugError((os.strerror(code) if code else str(error)) + advice) from error


def _link_state(message: Any) -> LinkState:
    data = message.get_nested("IFLA_LINKINFO", "IFLA_INFO_DATA")
    return LinkState(
        index=message["index"],
        name=message.get_attr("IFLA_IFNAME"),
        kind=message.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND"),
        alias=message.get_attr("IFLA_IFALIAS"),
        address=message.get_attr("IFLA_ADDRESS"),
        mtu=message.get_attr("IFLA_MTU"),
        up=bool(message["flags"] & _IFF_UP),
        carrier=bool(message.get_attr("IFLA_CARRIER")),
        master=message.get_attr("IFLA_MASTER") or 0,
        lower=message.get_attr("IFLA_LINK"),
        data={cell[0]: cell[1] for cell in data["attrs"]} if isinstance(data, dict) else {},
    )
