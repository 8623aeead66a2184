"""From the desired state and the devices to flows: the two lanes and the uplinks. No I/O."""
