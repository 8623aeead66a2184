"""The control API: its routes, and the status, metrics and explanations that they serve."""
