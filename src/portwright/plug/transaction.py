"""Carries out steps, all or none.

A step looks before it acts, so running it again changes nothing. It notes how to undo a change
before it makes it, so a half-made change is undone too. Only what this run changed is undone: a
failure never takes down a guest that was running before.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from .errors import PlugError
from .machine import Machine

Undo = Callable[[], Awaitable[object]]


class Changes:
    """What one run has changed so far."""

    def __init__(self) -> None:
        self.made: list[tuple[str, Undo]] = []
        self.new_devices: set[str] = set()

    def about_to(self, what: str, undo: Undo) -> None:
        """`undo` must also cope with a change that was not, or only partly, made."""
        self.made.append((what, undo))


class Step(ABC):
    """One thing that should stand on the host. `str` of it names that thing."""

    async def check(self, machine: Machine) -> None:  # noqa: B027
        """Raises if the step must not be tried. Every step is asked before any is applied."""

    @abstractmethod
    async def apply(self, machine: Machine, changes: Changes) -> None:
        """Makes it stand, telling `changes` of each change beforehand."""

    @abstractmethod
    async def remove(self, machine: Machine) -> bool:
        """Takes away whatever there is of it, from looking alone. Says whether there was any."""


async def plug(steps: Iterable[Step], machine: Machine) -> list[str]:
    """Applies the steps and says what changed, or undoes that and raises PlugError."""
    changes, steps = Changes(), list(steps)
    checks = [(step, partial(step.check, machine)) for step in steps]
    work = [(step, partial(step.apply, machine, changes)) for step in steps]
    async with machine.connected():
        for step, act in (*checks, *work):
            try:
                await act()
            except (Exception, asyncio.CancelledError) as error:
                left = await _undo(changes)
                if isinstance(error, asyncio.CancelledError):
                    raise
                message = "; ".join([f"{step}: {_cause(error)}", *left])
                raise PlugError(message, undone=not left) from error
    return [what for what, _ in changes.made]


async def unplug(steps: Iterable[Step], machine: Machine) -> list[str]:
    """Removes the steps, last first, and says what went.

    It stops at a failure, since an earlier step may be what keeps a later one harmless: a function
    that a guest still holds must keep its VLAN.
    """
    removed = []
    async with machine.connected():
        for step in reversed(list(steps)):
            try:
                if await step.remove(machine):
                    removed.append(f"remove {step}")
            except Exception as error:
                raise PlugError(f"cannot remove {step}: {_cause(error)}") from error
    return removed


async def _undo(changes: Changes) -> list[str]:
    left = []
    for what, undo in reversed(changes.made):
        try:
            await undo()
        except Exception as error:
            left.append(f"could not undo '{what}': {_cause(error)}")
    return left


def _cause(error: BaseException) -> str:
    return str(error) or type(error).__name__
