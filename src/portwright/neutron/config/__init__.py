"""The stock agent's configuration files, and the operator's policy files beside them."""

import warnings
from importlib.util import find_spec

# Every program that works under Neutron comes here first, so this is the one place to say it.
if find_spec("oslo_messaging") is None:
    raise SystemExit("portwright: this needs OpenStack's libraries: install portwright[neutron]")
# Their warnings, as they are imported, are for their own developers.
warnings.filterwarnings("ignore", module=r"dns|eventlet|futurist|oslo_")
