"""Public ids. Turns and items share the form `h_<n>`, so turns take the even numbers."""

import re

_FORM = re.compile(r"h_([0-9]{1,18})")

TURN_ID_SQL = "'h_' || 2 * t.id"
"""`turn_id` for the turn `t` in a PostgreSQL query."""


def turn_id(row_id: int) -> str:
    return f"h_{2 * row_id}"


def item_id(row_id: int) -> str:
    return f"h_{2 * row_id + 1}"


def turn_row(public_id: str) -> int | None:
    """Return the row of a turn's id, or None for any other text."""
    return _row(public_id, 0)


def item_row(public_id: str) -> int | None:
    """Return the row of an item's id, or None for any other text."""
    return _row(public_id, 1)


def _row(public_id: str, parity: int) -> int | None:
    match = _FORM.fullmatch(public_id)
    return int(match[1]) // 2 if match and int(match[1]) % 2 == parity else None
