"""Our table of the stock agent's settings, against Neutron's own lists."""

import json
import subprocess
from pathlib import Path

import pytest

from lab import PORTWRIGHT
from lab.processes import program
from portwright.neutron.config.options import OPTIONS


@pytest.fixture(scope="module")
def theirs():
    script = Path(__file__).with_name("stock_options.py")
    return json.loads(subprocess.check_output([program("python"), script]))


def test_each_setting_is_followed_refused_or_known_to_have_no_effect(theirs):
    keys = {(section, name) for section, name, _ in theirs["settings"]}
    assert len(keys) > 100
    assert keys - OPTIONS.keys() == set()


def test_our_defaults_are_the_stock_agents(theirs):
    differing = {
        name
        for section, name, default in theirs["settings"]
        if (option := OPTIONS.get((section, name))) and option.opt and not option.moot
        if (option.opt.default or None) != (default or None)
    }
    # No driver is the driver `noop`, and we do not use the database's TCP port.
    assert differing == {"firewall_driver", "ovsdb_connection"}


def test_each_flag_is_taken(theirs):
    usage = subprocess.check_output([program(PORTWRIGHT), "--help"], text=True)
    assert "debug" in theirs["flags"]
    assert [flag for flag in theirs["flags"] if f"--{flag}" not in usage] == []
