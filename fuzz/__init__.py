"""Fuzzing of the parsers that Portwright has of its own. See docs/reliability.md."""
