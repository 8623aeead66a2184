"""When the flows of two ports overlap, the right one goes without."""

import pytest
from msgspec.structs import replace

from portwright.pipeline import INGRESS, IPV4, NEXT, Function, Set, Slot, Table, fields, on_port
from portwright.pipeline.batch import Batch
from tests.pipeline.lab import lab, manager_of, state


class Names(Function):
    """A port named `all` forgets `on_port`. Ports named `one` claim the same packets."""

    name, direction, slot = "names", INGRESS, Slot.FILTER
    table = Table(miss=NEXT)

    def port_flows(self, port):
        mark = Set(fields.IP_TTL, port.policy.mac & 0xFF)
        if port.port.name == "one":
            yield self.table.flow([IPV4, fields.IP_TTL.eq(1)], mark, NEXT, priority=200)
        else:
            here = [] if port.port.name == "all" else [on_port(port)]
            yield self.table.flow([IPV4, *here], mark, NEXT)


class Optional(Names):
    name, slot = "optional", Slot.POSTFILTER


def rename(manager, **names):
    """Changes these ports in one batch, in this order."""
    batch = Batch()
    for id_, name in names.items():
        plugged = manager.ports[id_]
        bound = replace(plugged.port, port=replace(plugged.port.port, name=name))
        batch.ports[id_] = replace(plugged, port=bound)
    manager.update(batch)


def blamed(manager):
    return {failure.scope.id for failure in manager.quarantine}


@pytest.mark.parametrize("careless", ["a", "b", "tap"])
def test_the_port_whose_flow_reaches_into_others_packets_is_blamed_whoever_came_first(careless):
    manager = manager_of(Names, desired=state(**{careless: {"name": "all"}}))
    assert blamed(manager) == {careless}
    assert {id_ for id_ in manager.ports if manager.quarantine_effect(id_).closed_by} == {careless}


def test_one_port_cannot_push_several_others_out():
    class BySource(Names):
        def port_flows(self, port):
            own = fields.ETH_SRC.eq(port.policy.mac)
            match = on_port(port) if port.port.name == "late" else own
            yield self.table.flow([IPV4, match], Set(fields.IP_TTL, port.policy.mac & 0xFF), NEXT)

    manager = manager_of(BySource)
    rename(manager, c="late")
    assert blamed(manager) == {"c"}


@pytest.mark.parametrize("kind", [Names, Optional])
def test_of_two_equal_claims_the_first_stands_until_it_goes(kind):
    manager = manager_of(kind, desired=state(b={"name": "one"}))
    rename(manager, a="one")
    assert blamed(manager) == {"a"}
    assert "that flow is for port b" in str(*manager.quarantine)
    moved = {id_: replace(manager.ports[id_], ofport=90 + n) for n, id_ in enumerate("ab")}
    manager.update(Batch(moved))
    assert blamed(manager) == {"a"}
    rename(manager, b="")
    assert blamed(manager) == set()


def test_the_first_claim_outlives_a_restart():
    with lab(Names, desired=state(b={"name": "one"})) as host:
        host.apply(state(a={"name": "one"}, b={"name": "one"}))
        assert host.restart() == 0
        assert host.quarantined().keys() == {("names", "port a")}
        assert host.reached("c", "a") == set()
        assert host.reached("c", "b") == {"b"}
