"""Drops traffic to and from the prefixes in a file, and follows the file as it changes."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from portwright.feature import Context, Feature, Metric, StateView
from portwright.model import Object
from portwright.pipeline import (
    DROP,
    EGRESS,
    INGRESS,
    NEXT,
    Flow,
    Function,
    Prefix,
    Settings,
    Slot,
    Table,
    from_prefix,
    parse_prefix,
    to_prefix,
)


class BlocklistSettings(Settings, frozen=True):
    """`path` is a file with one prefix a line, which is looked at every `interval` seconds."""

    path: str
    interval: float = 5.0


class PrefixList(Object, frozen=True):
    """The last good content of the file. It is stored, so a restart does not need the file."""

    section = "blocklists"
    noun = "blocklist"
    in_files = False

    prefixes: tuple[str, ...] = ()


class BlockEgress(Function):
    """Drops what a port sends to a blocked prefix."""

    name, direction, slot = "egress-blocklist", EGRESS, Slot.PREFILTER
    blocked = Table(miss=NEXT)

    def item_flows(self, item: Prefix) -> Iterator[Flow]:
        yield self.blocked.flow(to_prefix(item), DROP)


class BlockIngress(Function):
    """Drops what a port would receive from a blocked prefix."""

    name, direction, slot = "ingress-blocklist", INGRESS, Slot.PREFILTER
    blocked = Table(miss=NEXT)

    def item_flows(self, item: Prefix) -> Iterator[Flow]:
        yield self.blocked.flow(from_prefix(item), DROP)


class Blocklist(Feature):
    """Block the prefixes in a file."""

    name = "blocklist"
    kinds = (PrefixList,)
    functions = (BlockEgress, BlockIngress)
    commands = ("refresh",)
    settings_type = BlocklistSettings
    settings: BlocklistSettings

    def items(self, value: PrefixList, state: StateView) -> Iterator[Prefix]:
        return map(parse_prefix, value.prefixes)

    async def run(self, context: Context) -> None:
        # If the file is missing or wrong, this raises: `status` shows why, the last good list
        # stays in the switch, and the agent starts the task again.
        seen = None
        while True:
            facts = Path(self.settings.path).stat()
            if seen != (seen := (facts.st_ino, facts.st_mtime_ns, facts.st_size)):
                context.log.info("%s", await self.refresh(context))
            await asyncio.sleep(self.settings.interval)

    async def refresh(self, context: Context) -> str:
        """Read the file now."""
        prefixes = await asyncio.to_thread(lambda: tuple(_read(Path(self.settings.path))))
        await context.apply([PrefixList("file", prefixes=prefixes)])
        return f"read {len(prefixes):,} prefixes"

    def status(self, state: StateView) -> Iterator[str]:
        yield f"{_in_force(state):,} prefixes are blocked"

    def metrics(self, state: StateView) -> Iterator[Metric]:
        yield Metric("prefixes", "Prefixes that are blocked.", _in_force(state))


def _in_force(state: StateView) -> int:
    loaded = state.loaded(PrefixList, "file")
    return len(loaded.prefixes) if loaded else 0


def _read(path: Path) -> Iterator[str]:
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), start=1):
        if text := line.partition("#")[0].strip():
            try:
                yield str(parse_prefix(text))
            except ValueError as error:
                raise ValueError(f"{path}:{number}: {error}") from None
