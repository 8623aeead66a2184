"""The host, as steps reach it: netlink, OVSDB and sysfs. A connection is opened on first use."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from portwright.ovsdb import Database

from .errors import PlugError
from .netlink import Links
from .sysfs import Sysfs

_USUAL_RUNDIR = "/var/run/openvswitch"


class Machine:
    """The host that steps change: its net devices, its OVSDB and its sysfs.

    `patience` is how many seconds a step waits for Open vSwitch.
    """

    def __init__(
        self, ovs_rundir: Path | str | None = None, sysfs: Sysfs | None = None, patience: float = 30
    ) -> None:
        self.ovsdb_socket = Path(
            ovs_rundir or os.environ.get("OVS_RUNDIR") or _USUAL_RUNDIR, "db.sock"
        )
        self.sysfs = sysfs or Sysfs()
        self.patience = patience
        self._links: Links | None = None
        self._database: Database | None = None

    @property
    def links(self) -> Links:
        self._links = self._links or Links()
        return self._links

    async def ovsdb(self) -> Database:
        if self._database is None:
            try:
                self._database = await Database.open(self.ovsdb_socket)
            except OSError as error:
                cause = error.strerror or error
                raise PlugError(f"cannot reach {self.ovsdb_socket}: {cause}") from error
        return self._database

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Closes, at the end of the block, what was opened in it."""
        try:
            yield
        finally:
            if self._links:
                self._links.close()
            if self._database:
                self._database.close()
            self._links = self._database = None

    def lacks_ovs(self) -> str | None:
        return (
            None if os.access(self.ovsdb_socket, os.W_OK) else f"no access to {self.ovsdb_socket}"
        )

    def lacks_node(self, path: str) -> str | None:
        return None if Path(path).is_char_device() else f"no {path}"

    def lacks_program(self, *names: str) -> str | None:
        return None if any(map(shutil.which, names)) else f"no {names[0]} on the PATH"

    def lacks_module(self, name: str) -> str | None:
        """Whether the kernel has a module: loaded, built in or on disk.

        A kernel without lists of its modules gets the benefit of the doubt.
        """
        folder = Path("/lib/modules", os.uname().release)
        lists = [path for path in folder.glob("modules.*") if path.suffix in (".builtin", ".dep")]
        if not lists or (self.sysfs.root / "module" / name).exists():
            return None
        known = any(f"/{name}.ko" in path.read_text().replace("-", "_") for path in lists)
        return None if known else f"no kernel module {name}"
