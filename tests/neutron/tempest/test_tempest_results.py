"""The results of `make tempest` are kept by test, and counted by module."""

from lab.tempest.results import Result, Results, report

TESTS = ["top.test_a.Case.test_one", "top.test_a.Case.test_two", "top.test_b.Case.test_one"]


def test_a_later_run_replaces_only_the_results_of_its_own_tests(tmp_path):
    Results(tmp_path).record(TESTS[0], Result("failed", 3, "Traceback\nno answer"))
    Results(tmp_path).record(TESTS[1], Result("passed", 4))
    Results(tmp_path).record(TESTS[0], Result("passed", 5))
    assert Results(tmp_path).read() == {
        TESTS[0]: Result("passed", 5),
        TESTS[1]: Result("passed", 4),
    }


def test_the_report_counts_by_module_and_compares_each_failure():
    ours = {TESTS[0]: Result("failed"), TESTS[1]: Result("skipped", detail="no a|b\nhere")}
    stock = {TESTS[0]: Result("passed"), "top.test_c.Case.test_one": Result("skipped")}
    assert report(TESTS, {"ours": ours, "stock": stock}).splitlines() == [
        "| Module | Tests | ours | stock |",
        "|---|---|---|---|",
        "| `top.test_a` | 2 | 1 failed, 1 skipped | 1 passed, 1 not run |",
        "| `top.test_b` | 1 | 1 not run | 1 not run |",
        "",
        "| Failed | ours | stock |",
        "|---|---|---|",
        "| `top.test_a.Case.test_one` | failed | passed |",
        "",
        "| Skipped | Reason |",
        "|---|---|",
        r"| `top.test_a.Case.test_two` | no a\|b here |",
    ]
