"""Fuzzing of the parsers that Portwright has of its own. See docs/test-coverage.md."""
