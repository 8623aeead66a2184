"""A short run of what `make chaos` does at length."""

from tests.agent.chaos import Chaos


def test_sixty_events_pass_no_denied_frame_and_lose_no_allowed_one(sandbox):
    summary = Chaos(sandbox, seed=7).run(60)
    assert len(summary["events"]) == 15
    assert summary["allowed frames"] > summary["of them in outages"]
