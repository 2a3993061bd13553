"""Lets an example that is run as a file, from any directory, import the `examples` package."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import examples  # noqa: F401  Importing it keeps the frameworks off the network.
