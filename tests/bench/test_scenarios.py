"""The benchmark's rows at toy sizes, on the real contenders. No time is judged here."""

import pytest

from bench.contenders import Floor, Portwright
from bench.probe import NotFiltering
from bench.rows import rows
from bench.scenarios import binding, changes, traffic
from bench.workload import Workload

pytestmark = pytest.mark.slow

# The rows with these endings differ from others only in size.
ROWS = [
    row for row in rows(0.01) if not row.on_request and not row.key.endswith(("000", "-15", "-400"))
]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.key)
def test_a_row_measures_each_side_and_what_its_targets_compare(row):
    samples = row.run(trials=1)

    measured = {contender for values in samples.values() for contender in values}
    assert measured == {side.contender for side in row.sides}
    for target in row.targets:
        for value in filter(None, (target.value, target.baseline)):
            assert value.of(samples) is not None, value


class OpenFloor(Floor):
    def prepare(self, workload):
        self.box.ofctl("add-flow", self.box.bridge, "table=1,priority=0,actions=resubmit(,2)")
        return super().prepare(workload)


class OpenPortwright(Portwright):
    """Puts every port in a group that admits everything."""

    def __init__(self, box):
        super().__init__(box)
        rules = [{"direction": "ingress"}]
        group = {"id": "open", "apply_to": "all", "security_group_rules": rules}
        self.process.apply({"security_groups": [group]})


@pytest.mark.parametrize(
    ("scenario", "contender", "more"),
    [
        (binding.state_first, OpenFloor, ()),
        (binding.launch, OpenPortwright, ()),
        (changes.one_rule, OpenPortwright, ()),
        (traffic.traffic, OpenPortwright, (0.01, 2)),
    ],
)
def test_a_contender_that_does_not_filter_gets_no_figure(scenario, contender, more):
    with pytest.raises(NotFiltering, match="passes too much"):
        scenario(contender, Workload(2, 10), *more)
