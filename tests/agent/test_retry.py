"""The one retry loop."""

import asyncio

import pytest

from portwright.agent.retry import retry


def calling(*outcomes):
    left, told = list(outcomes), []

    async def call():
        if isinstance(outcome := left.pop(0), Exception):
            raise outcome
        return outcome

    return asyncio.run(retry(call, (OSError,), pauses=(0.001, 0.002), on_failure=told.append)), told


def test_each_expected_failure_is_told_and_tried_again():
    failures = [OSError("away"), ConnectionError("still away")]
    assert calling(*failures, "back") == ("back", failures)


def test_another_failure_is_raised():
    with pytest.raises(KeyError):
        calling(OSError(), KeyError(), "never reached")
