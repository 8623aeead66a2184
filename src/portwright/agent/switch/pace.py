"""How much the deferred queue may send, and when.

A new port waits for the chunks under way. So a slow switch gets smaller ones, and after one change
has had to wait, the next few are the smallest: ports come in bursts. Under a rate, flows are paid
for before they are sent.
"""

from portwright.agent.dataplane.deferred_queue import CHUNK

_TICK = 0.05
_CHUNK_SECONDS = 0.01
# Below this, a bundle's two round trips would cost more than its flows.
_SMALLEST_CHUNK = 100
_BURST_SECONDS = 0.1


class Pace:
    """The size and timing of the deferred queue's chunks."""

    def __init__(self, rate: float | None) -> None:
        self.brief = CHUNK
        """How many flows the switch takes in a moment."""
        self._rate = rate
        self._chunk = CHUNK if rate is None else min(CHUNK, max(1, int(rate * _TICK)))
        self._paid_until: float | None = None
        self._sending = False
        self._burst_until = float("-inf")

    def delay(self, now: float) -> float:
        """How long the next chunk must still wait."""
        if self._rate is None:
            return 0
        if self._paid_until is None:
            self._paid_until = now
        return max(0, self._paid_until + self._chunk / self._rate - now)

    def allowance(self, now: float) -> int:
        largest = _SMALLEST_CHUNK if now < self._burst_until else self.brief
        return 0 if self.delay(now) else min(self._chunk, largest)

    def interrupted(self, now: float) -> None:
        """The provider lane has work."""
        if self._sending:
            self._burst_until = now + _BURST_SECONDS

    def took(self, flows: int, seconds: float) -> None:
        """The switch needed so long for a chunk."""
        if flows >= _SMALLEST_CHUNK and seconds > 0:
            fitting = min(CHUNK, max(_SMALLEST_CHUNK, flows * _CHUNK_SECONDS / seconds))
            self.brief = round((self.brief + fitting) / 2)

    def spend(self, flows: int, now: float) -> None:
        self._sending = True
        if self._rate is not None and self._paid_until is not None and flows:
            # Time that the switch took is made up for, but no more than a tick of it.
            self._paid_until = max(self._paid_until + flows / self._rate, now - _TICK)

    def rest(self) -> None:
        """The queue is empty; idle time earns nothing."""
        self._paid_until, self._sending = None, False
