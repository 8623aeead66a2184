"""What the agent tells Neutron about itself and its ports."""
