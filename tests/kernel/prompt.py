"""A pytest plugin that shows each failure at once, since an emulated run ends much later."""


def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\n{report.longreprtext}", flush=True)
