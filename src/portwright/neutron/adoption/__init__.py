"""Taking a host over from the stock agent, and giving it back: preflight, adopt, release."""
