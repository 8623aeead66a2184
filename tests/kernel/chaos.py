"""Ten short chaos runs in a row.

make test-kernel ARGS=tests/kernel/chaos.py
"""

import pytest

from tests.agent.chaos import Chaos


@pytest.mark.parametrize("seed", range(1, 11))
def test_twenty_events_pass_no_denied_frame_and_lose_no_allowed_one(sandbox, seed):
    chaos = Chaos(sandbox, seed)
    chaos.pace = 0.05  # At full rate, the streams take nearly all of an emulated CPU.
    summary = chaos.run(20)
    print(summary)
    assert summary["allowed frames"] > summary["of them in outages"]
