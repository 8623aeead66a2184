"""Tests that each need a lab of their own, with other settings than `in_lab` has."""

from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            for mark in (pytest.mark.slow, pytest.mark.openstack, pytest.mark.timeout(900)):
                item.add_marker(mark)
