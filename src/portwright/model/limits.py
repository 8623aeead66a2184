"""How large a state may be. Each limit is far above real use, and bounds time and memory."""

MAX_INPUT_BYTES = 256 * 2**20  # all files that are read as one
MAX_VALUES = 20_000_000  # in one file, estimated from its separators
MAX_NESTING = 32
MAX_ALIAS_VALUES = 10_000_000  # what the YAML aliases of one file stand for

MAX_OBJECTS = 200_000  # of each kind, such as ports
MAX_RULES = 2_000_000
MAX_RULES_PER_GROUP = 250_000
MAX_ADDRESSES_PER_GROUP = 250_000
MAX_ADDRESSES = 2_000_000
MAX_SCOPE_ENTRIES = 10_000  # in each list of an `apply_to`
MAX_LIST_ENTRIES = 250_000  # in a list of a feature's object, unless the feature says otherwise
MAX_RULES_PER_QOS_POLICY = 16

MAX_GROUPS_PER_PORT = 1_000
MAX_FIXED_IPS_PER_PORT = 1_000
MAX_PAIRS_PER_PORT = 1_000
MAX_DHCP_OPTIONS_PER_PORT = 100
MAX_SUBNET_ENTRIES = 100  # in `dns_nameservers`, and in `host_routes`
MAX_BINDING_VALUES = 1_000  # in `binding:profile`, and in `binding:vif_details`

MAX_ID_LENGTH = 255
MAX_TEXT_LENGTH = 4_096

MAX_PROBLEMS = 20  # reported at once
