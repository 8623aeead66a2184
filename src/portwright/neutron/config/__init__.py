"""The stock agent's configuration files, and the operator's policy files beside them."""
