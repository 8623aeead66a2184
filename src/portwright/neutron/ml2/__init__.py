"""The optional ML2 mechanism driver. It runs in Neutron's servers, not on the host."""
