"""What Turnkeep's own client and server agree on, beyond the MemorySync API.

On the routes under `PREFIX`, a value type is a JSON object of its fields, with times as ISO 8601.
A reader ignores fields that it does not know, so either side can be the newer one.
"""

import dataclasses
from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypeVar

from turnkeep._types import Fact, Hit, Relation, Removed, Turn

V = TypeVar("V", Fact, Turn, Removed)

PREFIX = "/turnkeep/v1"
VERSION_HEADER = "x-turnkeep-version"
"""On every response of a server that has the routes under `PREFIX`."""
QUOTA_HEADER = "x-turnkeep-quota"
"""`exhausted` where a reply is empty or skipped because the key is at its limit, and else `ok`."""
RECALL_HEADER = "x-turnkeep-recall"
"""JSON on the API's three memory reads, which then give each fact whole, as `fact`.

All take `wait`, `except_session` and `as_of`; recall takes `tokens`, and query `limit` or `best`.
"""
ENVELOPE = "$turnkeep"
"""The key under which a payload, a value or metadata carries what the API has no field for."""
MAX_BODY_BYTES = 32 * 2**20
MAX_WAIT = 20.0
"""The seconds that one request waits for jobs at most, whatever it asks for."""

_TIMES = frozenset({"occurred_at", "created_at"})
_TUPLES = frozenset({"source_ids", "tags", "not_removed"})


def to_json(value: Any) -> Any:
    """The `default` of a JSON encoder: return what stands for a time or a value type."""
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def read(kind: type[V], data: Mapping[str, Any]) -> V:
    """Rebuild a `Fact`, a `Turn` or a `Removed`."""
    names = data.keys() & {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: _read_field(name, data[name]) for name in names})


def read_hit(kind: type[V], data: Mapping[str, Any]) -> Hit[V]:
    return Hit(read(kind, data["item"]), data["score"])


def read_relation(data: Mapping[str, Any]) -> Relation:
    return Relation(kind=data["kind"], other=read(Fact, data["other"]), reason=data["reason"])


def _read_field(name: str, value: Any) -> Any:
    if name in _TIMES and value is not None:
        return datetime.fromisoformat(value)
    return tuple(value) if name in _TUPLES else value
