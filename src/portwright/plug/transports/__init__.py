"""The built-in transports: how packets cross to the guest."""
