"""One run of the drill: the open ticket, the commands run for it, and the answers so far."""

import random
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from lab import Cloud
from lab.processes import PATIENCE, program
from portwright.cli.app import TASKS
from portwright.testing import wait_until

from .faults import FAULTS
from .site import Connection, Site

COMMANDS = (*TASKS["Find a fault"], "doctor", "get", "verify", "hits", "flows")
# This stands in for Ctrl-C.
_INTERRUPT = ("timeout", "--foreground", "--preserve-status", "--signal=INT", "8")
_TARGET = 3


class Refused(Exception):
    """The drill does not run this request, and does not count it."""


@dataclass
class Ticket:
    """A planted fault, and what the trainee did about it."""

    text: str
    cause: str
    commands: list[str] = field(default_factory=list)
    answer: str | None = None


class Session:
    """The faults in a random order. Only one is planted at a time."""

    def __init__(self, cloud: Cloud) -> None:
        self._site = Site(cloud, len(FAULTS))
        self._tickets: list[Ticket] = []
        self._fault = ExitStack()
        self._order = random.sample(FAULTS, len(FAULTS))
        self._open_next()

    @property
    def is_over(self) -> bool:
        return self._tickets[-1].answer is not None

    def ticket(self) -> str:
        hosts = " and ".join(self._site.hosts)
        heading = f"Ticket {len(self._tickets)} of {len(FAULTS)}"
        return f"{heading}: {self._tickets[-1].text} The hosts are {hosts}."

    def run(self, name: str, words: Sequence[str]) -> str:
        """Runs `portwright` in a host's sandbox, whose environment names that host's socket."""
        if (host := self._site.hosts.get(name)) is None:
            raise Refused(f"there is no host '{name}'; there are {', '.join(self._site.hosts)}")
        if not words or words[0] not in (*COMMANDS, "--help"):
            raise Refused(f"the drill runs only these commands: {', '.join(COMMANDS)}")
        if any(word.startswith("--socket") for word in words):
            raise Refused("the drill chooses the socket; leave --socket out")
        limit = _INTERRUPT if words[0] in ("watch", "capture") else ()
        command = *limit, program("portwright"), *words
        done = host.box.run(*command, check=False, timeout=PATIENCE)
        commands = self._tickets[-1].commands
        if "--help" not in words:
            commands.append(f"{name}: portwright {shlex.join(words)}")
        count = f"[exit status {done.returncode}; commands for this ticket: {len(commands)}]"
        return f"{done.stderr}{done.stdout}{count}"

    def answer(self, text: str) -> str:
        self._tickets[-1].answer = text
        self._fault.close()
        if len(self._tickets) == len(FAULTS):
            return self.results()
        self._open_next()
        return self.ticket()

    def results(self) -> str:
        """Answers are free text, so a person compares each with its cause."""
        lines = []
        answered = [ticket for ticket in self._tickets if ticket.answer is not None]
        for number, ticket in enumerate(answered, start=1):
            lines += [f"{number}. {ticket.text}", *(f"   ran     {c}" for c in ticket.commands)]
            lines += [f"   answer  {ticket.answer}", f"   cause   {ticket.cause}"]
        quick = sum(len(ticket.commands) <= _TARGET for ticket in answered)
        total = f"{len(answered)} of {len(FAULTS)} tickets were answered"
        return "\n".join([*lines, f"{total}, {quick} of them within {_TARGET} commands."])

    def _open_next(self) -> None:
        connection = self._site.connections[len(self._tickets)]
        cause = self._fault.enter_context(self._planted(connection))
        self._tickets.append(Ticket(str(connection), cause))

    @contextmanager
    def _planted(self, connection: Connection) -> Iterator[str]:
        """Real traffic proves that the connection works before and after, and fails between."""
        wait_until(connection.works, "the connection to work before its fault", PATIENCE)
        with self._order[len(self._tickets)](self._site, connection) as cause:
            wait_until(lambda: not connection.works(), "the fault to take effect", PATIENCE)
            with connection.retried():
                yield cause
        wait_until(connection.works, "the connection to work after its fault", PATIENCE)
