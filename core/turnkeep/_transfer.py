"""The values of `export` and `load`. docs/format.md describes the entries."""

from dataclasses import dataclass
from typing import Any, TypeAlias

Entry: TypeAlias = dict[str, Any]
"""One line of an export: a JSON object with a `type`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Loaded:
    """How many of an export's entries a load has dealt with."""

    stored: int = 0
    present: int = 0
    """Those that were there already, in this or a later version, or had been forgotten there."""
    remaining: int = 0
    """Those still to come. It is 0 in the result of a load, and counts down in its progress."""
    tenants: tuple[str, ...] = ()
    """The tenants that the users went into, in the export's order."""
    not_loaded: tuple[str, ...] = ()
    """What was left out, and why, in words. Empty when the store could hold everything."""
