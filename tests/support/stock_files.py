"""The stock agent's settings, written to a real file and read as the agent reads them."""

import tempfile
from pathlib import Path

from lab.processes import write_ini
from portwright.neutron.config.files import read_setup
from portwright.neutron.config.options import OPTIONS

SECTIONS = {name: section for section, name in OPTIONS}


def setup_of(*flags, sections=None, **values):
    """`values` go into the sections that they belong in; `sections` are written as they are."""
    file = {name: dict(settings) for name, settings in (sections or {}).items()}
    for name, value in ({"firewall_driver": "openvswitch"} | values).items():
        file.setdefault(SECTIONS[name], {}).setdefault(name, value)
    with tempfile.TemporaryDirectory() as folder:
        path = write_ini(Path(folder, "agent.ini"), file)
        return read_setup(["--config-file", str(path), *flags])


def stock(**values):
    return setup_of(**values).stock
