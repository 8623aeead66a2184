"""Trying a call again until whatever it needs is back."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import tenacity

log = logging.getLogger(__name__)

_T = TypeVar("_T")


def _warn(error: BaseException) -> None:
    log.warning("%s; the switch stays as it is, and the agent will try again", error)


async def retry(
    call: Callable[[], Awaitable[_T]],
    despite: tuple[type[Exception], ...],
    *,
    pauses: tuple[float, float] = (0.5, 15.0),
    on_failure: Callable[[BaseException], object] = _warn,
) -> _T:
    """Calls until it raises none of `despite`. `pauses` are the first and the longest, in seconds.

    They double, and are partly random: hosts that lost a server together must not all come back
    together.
    """

    def failed(attempt: tenacity.RetryCallState) -> None:
        if attempt.outcome and (error := attempt.outcome.exception()):
            on_failure(error)

    async def attempt() -> _T:
        return await call()

    first, longest = (pause / 2 for pause in pauses)
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(despite),
        wait=tenacity.wait_exponential(first, longest)
        + tenacity.wait_random_exponential(first, longest),
        before_sleep=failed,
    )
    result: _T = await retrying(attempt)
    return result
