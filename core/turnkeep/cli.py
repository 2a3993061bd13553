"""The entry point of the `turnkeep` command."""

from turnkeep_tools.cli import app, main

__all__ = ["app", "main"]
