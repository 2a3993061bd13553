"""The records in which the core keeps what `History` reports of a session.

As records they are encrypted, exported, copied and deleted with their thread, on every back end.
Their keys are ones that a `View` refuses, and their values are JSON.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from turnkeep import _json

DETAILS = "!=details"
"""In a session's working memory: an object with its `title` and `metadata`, if they were set."""
WAITING = "!=waiting"
"""In a thread: a list of what it waits for a person to answer."""
PLACES = "!=place/"
"""Followed by a ref: where that turn is in the current chat. See `chat`."""


def session_fields(threads: Iterable[Mapping[str, bytes]]) -> dict[str, Any]:
    """Return the fields of a `SessionInfo` that these records of its threads give."""
    fields: dict[str, Any] = {}
    waiting = []
    for records in threads:
        fields |= _json.decode(records.get(DETAILS, b"{}"))
        waiting += _json.decode(records.get(WAITING, b"[]"))
    return {
        "title": fields.get("title"),
        "metadata": fields.get("metadata") or {},
        "waiting": bool(waiting),
        "waiting_on": tuple(waiting),
    }
