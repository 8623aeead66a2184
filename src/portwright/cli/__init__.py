"""The `portwright` command."""

from .start import main

__all__ = ["main"]
