"""A progress bar for the deferred queue, on standard error."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .client import Client
from .errors import CommandError

_INTERVAL = 0.2


@contextmanager
def queue_progress(client: Client) -> Iterator[None]:
    """Follows the queue for the length of the block. A short wait shows nothing."""
    done = threading.Event()
    thread = threading.Thread(target=_follow, args=(client, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(timeout=2)


def _follow(client: Client, done: threading.Event) -> None:
    if done.wait(_INTERVAL):
        return
    from rich.console import Console
    from rich.progress import Progress

    # If the agent goes, the request that is waited for says so.
    with Progress(console=Console(stderr=True), transient=True) as bar, suppress(CommandError):
        task, most = bar.add_task("storing", total=None), 0
        while not done.wait(_INTERVAL):
            pending = client.get("/v1/queue")["pending"]
            if most := max(most, pending):
                text = f"loading rules, {pending:,} to go"
                bar.update(task, description=text, total=most, completed=most - pending)
