"""The capacities that the agent reports for Placement, from the stock agent's settings."""

import pytest

from portwright.agent.errors import ConfigError
from portwright.features.qos.placement import PlacementAdapter
from tests.support.stock_files import setup_of

BRIDGES = {"bridge_mappings": "one:br-one,two:br-two", "host": "here"}


def settings(**values):
    return BRIDGES | {f"resource_provider_{key}": value for key, value in values.items()}


def test_the_report_has_the_stock_agents_keys():
    setup = setup_of(
        **settings(
            bandwidths="br-one:1000:,br-two,rp_tunnelled:5:6",
            packet_processing_without_direction=":40",
            hypervisors="br-two:other",
            default_hypervisor="here.example",
            inventory_defaults="allocation_ratio:1.5,reserved:2",
        )
    )
    assert setup.stock.unsupported() == setup.stock.no_effect() == []
    report = PlacementAdapter(setup.stock).report()
    assert {key.removeprefix("resource_provider_"): value for key, value in report.items()} == {
        "bandwidths": {
            "br-one": {"egress": 1000, "ingress": None},
            "br-two": {"egress": None, "ingress": None},
            "rp_tunnelled": {"egress": 5, "ingress": 6},
        },
        "packet_processing_with_direction": {},
        "packet_processing_without_direction": {"here": {"any": 40}},
        "hypervisors": dict.fromkeys(("br-one", "rp_tunnelled"), "here.example")
        | {"br-two": "other"},
        "inventory_defaults": {"allocation_ratio": 1.5, "reserved": 2},
        "packet_processing_inventory_defaults": {"allocation_ratio": 1.0, "reserved": 0}
        | {"min_unit": 1, "step_size": 1},
    }


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"bandwidths": "br-one:1"}, "is not name:egress:ingress"),
        ({"bandwidths": "br-one:-1:1"}, "whole numbers"),
        ({"bandwidths": "br-one,br-one"}, "listed twice"),
        ({"bandwidths": "br-three:1:1"}, "not in bridge_mappings"),
        ({"bandwidths": "br-one", "inventory_defaults": "reserved:some"}, "cannot be 'some'"),
        ({"bandwidths": "br-one", "inventory_defaults": "total:1"}, "'total' is not one of"),
        (
            {
                "packet_processing_with_direction": ":1:1",
                "packet_processing_without_direction": ":1",
            },
            "together",
        ),
    ],
)
def test_a_mistake_stops_the_start_and_names_the_setting(values, cause):
    with pytest.raises(ConfigError, match=rf"\[ovs\] resource_provider_.*{cause}"):
        setup_of(**settings(**values))
