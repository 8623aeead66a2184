"""A Python process inside a sandbox, which calls functions for its owner.

Code that makes devices has to run in the switch's namespaces, and the owner never leaves its own.
Functions and values travel by pickle, over pipes between the two, so a function must be importable.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from portwright.testing.tools import SandboxError

P = ParamSpec("P")
T = TypeVar("T")

_START = (
    "import sys; sys.path[:] = sys.argv[1:]; from portwright.testing.resident import serve; serve()"
)


class Resident:
    """A Python process in a sandbox. Call it with a function and its arguments to run that there.

    `spawn` is a sandbox's or a guest's.
    """

    def __init__(self, spawn: Callable[..., subprocess.Popen[Any]]) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = spawn(sys.executable, "-c", _START, *sys.path, **pipes)
        self._lock = threading.Lock()

    def __call__(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        with self._lock:
            try:
                requests.write(pickle.dumps((function, args, kwargs)))
                requests.flush()
                error, result = pickle.load(replies)
            except (EOFError, BrokenPipeError):
                raise SandboxError(f"the resident ended with {self._process.wait()}") from None
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a function prints must not end up among the replies
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        try:
            function, args, kwargs = pickle.load(sys.stdin.buffer)
            reply = pickle.dumps((None, function(*args, **kwargs)))
        except Exception as error:
            error.add_note(f"In the sandbox:\n{traceback.format_exc()}")
            reply = _pickled(error)
        replies.write(reply)
        replies.flush()


def _pickled(error: Exception) -> bytes:
    try:
        reply = pickle.dumps((error, None))
        pickle.loads(reply)
    except Exception:
        return pickle.dumps((SandboxError("\n".join(error.__notes__)), None))
    return reply
