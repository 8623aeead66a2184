"""Turns what Neutron's API and the `openstack` client print into a state. No I/O.

Where the input leaves a rule in doubt, the narrowest reading is taken, and a warning names it.
"""

from .assembling import Imported, Options, import_state
from .writing import as_yaml

__all__ = ["Imported", "Options", "as_yaml", "import_state"]
