"""Commands to `ovs-vswitchd`, as `ovs-appctl` would send them, without starting a process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .jsonrpc import OvsdbError
from .peer import Peer


async def appctl(rundir: Path, command: str, *args: str) -> str:
    """Returns a command's output. Raises `OvsdbError` if it fails or the switch is not there."""
    for path in _sockets(rundir):
        try:
            peer = await Peer.open(path)
        except (FileNotFoundError, ConnectionRefusedError):
            continue
        try:
            return str(await peer.call(command, *args) or "")
        except (OvsdbError, ConnectionError) as error:
            raise OvsdbError(f"{command}: {error}") from error
        finally:
            peer.close()
    raise OvsdbError(f"{command}: no ovs-vswitchd answers in {rundir}")


def _sockets(rundir: Path) -> Iterator[Path]:
    """The control sockets to try. A switch that was killed leaves its own behind."""
    with suppress(OSError, ValueError):
        yield rundir / f"ovs-vswitchd.{int((rundir / 'ovs-vswitchd.pid').read_text())}.ctl"
    yield from sorted(rundir.glob("ovs-vswitchd*.ctl"))
