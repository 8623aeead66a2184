"""From Neutron's objects to the agent's desired state: cache, fetch and translate."""
