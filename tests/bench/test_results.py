"""Verdicts, and what publishing does to the page."""

from xml.etree import ElementTree

import pytest

from bench.publishing import publish
from bench.results import Result
from bench.row import Row, Side
from bench.targets import Target, Value, percentile_99

PAGE = "Before\n<!-- figures: start -->\n<!-- figures: end -->\nAfter\n"


def result(title, ours, ovn, scale=1):
    samples = {"Rule added, ms": {"Portwright": ours, "OVN": ovn}}
    return Result(title, samples, len(ours), scale, "A machine", 0.1, 1)


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "benchmarks.md").write_text(PAGE)
    return tmp_path


@pytest.mark.parametrize(
    ("bound", "at_least", "verdict"),
    [(2, True, "met"), (2.1, True, "missed"), (2, False, "met"), (1.9, False, "missed")],
)
def test_a_target_judges_the_ratio_of_medians(bound, at_least, verdict):
    target = Target("", Value("t", "a"), Value("t", "b"), bound, at_least)

    assert target.verdict({"t": {"a": [1, 4, 100], "b": [2]}}) == verdict
    assert target.verdict({"t": {"a": [4]}}) == "not measured"


def test_the_99th_percentile_spares_one_value_in_a_hundred():
    assert percentile_99(range(1, 201)) == 198
    assert percentile_99([3, 9, 1]) == 9


def test_sides_take_turns_in_a_rotating_order():
    turns = []
    sides = [Side(name, lambda name=name: turns.append(name) or {"t": len(turns)}) for name in "ab"]

    assert Row("key", "Title", sides).run(3) == {"t": {"a": [1, 4, 5], "b": [2, 3, 6]}}


def test_publishing_a_row_replaces_that_row_alone(docs):
    publish(docs, {"rule": result("Old", [9], [3]), "at-once": result("Kept", [5, 7, 6], [8])})
    assert "| 3 | ≤ 1 | **missed** |" in (docs / "benchmarks.md").read_text()

    publish(docs, {"rule": result("New <&>", [2], [4])})

    page = (docs / "benchmarks.md").read_text()
    assert page.startswith("Before\n")
    assert page.endswith("After\n")
    assert "| Kept | Rule added, ms | 6 (5 to 7) | 8 |" in page
    assert "| 0.50 | ≤ 1 | met |" in page
    words = set(ElementTree.parse(docs / "benchmarks.svg").getroot().itertext())
    assert {"Kept", "New <&>", "met: 0.50 (≤ 1)", "not measured"} <= words
    assert "Old" not in page
    assert "Old" not in words


def test_a_shrunken_row_is_not_published(docs):
    with pytest.raises(ValueError, match="full size, not rule"):
        publish(docs, {"rule": result("Toy", [1], [1], scale=0.1)})

    assert [file.read_text() for file in docs.iterdir()] == [PAGE]
