"""A `MemoryRecord` as an item in state.

Scopes are part of the value, not the namespace. A model makes them up from the user's words, so
they must be encrypted with the rest, and a record then moves between scopes in one write.
"""

import hashlib
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from crewai.memory.types import MemoryRecord

from turnkeep import Item, ValidationError
from turnkeep.kit import compile_filter
from turnkeep_crewai import _values

SOURCE = "crewai"
RECORDS = ("records",)

_MAX_KEY_LENGTH = 200

Value = dict[str, Any]


class RecordSummary(NamedTuple):
    """What listings need to know of a record."""

    scope: tuple[str, ...]
    categories: tuple[str, ...]
    created_at: datetime

    @classmethod
    def of(cls, value: Value) -> "RecordSummary":
        created_at = datetime.fromisoformat(value["created_at"])
        return cls(segments(value["scope"]), tuple(value["categories"]), created_at)


def key_of(record_id: str) -> str:
    """Return the item's key: the id itself, unless a key cannot hold it."""
    if 0 < len(record_id) <= _MAX_KEY_LENGTH and record_id.isprintable():
        return record_id
    return hashlib.sha256(record_id.encode("utf-8", "surrogatepass")).hexdigest()


def segments(scope: str | None) -> tuple[str, ...]:
    return tuple(filter(None, (scope or "").split("/")))


def naive_utc(when: datetime) -> datetime:
    """Return a time as CrewAI wants it: its scoring subtracts from `utcnow()`."""
    return when.astimezone(UTC).replace(tzinfo=None) if when.tzinfo else when


def to_item(record: MemoryRecord) -> dict[str, Any]:
    """Return the arguments of `State.put`."""
    value = {
        "id": record.id,
        "content": record.content,
        "scope": record.scope,
        "categories": list(record.categories),
        "metadata": _values.encode(record.metadata, "metadata"),
        "importance": record.importance,
        "created_at": naive_utc(record.created_at).isoformat(),
        "last_accessed": naive_utc(record.last_accessed).isoformat(),
        "source": record.source,
        "private": record.private,
        "embedded": bool(record.embedding),
    }
    return {
        "namespace": RECORDS,
        "key": key_of(record.id),
        "value": value,
        "source": SOURCE,
        "index": False,
        "vectors": [record.embedding] if record.embedding else None,
    }


def from_item(item: Item, touched_at: datetime | None) -> MemoryRecord:
    value = item.value
    accessed = datetime.fromisoformat(value["last_accessed"])
    return MemoryRecord.model_construct(
        **{name: value[name] for name in ("id", "content", "scope", "categories")},
        **{name: value[name] for name in ("importance", "source", "private")},
        metadata=_values.decode(value["metadata"]),
        created_at=datetime.fromisoformat(value["created_at"]),
        last_accessed=(
            naive_utc(touched_at) if touched_at and touched_at > item.updated_at else accessed
        ),
        embedding=None if item.vectors is None else item.vectors[0].tolist(),
    )


def matching(
    scope_prefix: str | None = None,
    categories: list[str] | None = None,
    metadata: dict[str, Any] | None = None,
    record_ids: list[str] | None = None,
    older_than: datetime | None = None,
) -> Callable[[Value], bool] | None:
    """Return the test for a record that meets all of these, or None if every record does."""
    for name, names in ("categories", categories), ("record_ids", record_ids):
        if isinstance(names, str):
            raise ValidationError(f"{name} must be a list of strings, not one string")
    tests: list[Callable[[Value], bool]] = []
    if prefix := segments(scope_prefix):
        tests.append(lambda value: segments(value["scope"])[: len(prefix)] == prefix)
    if record_ids is not None:
        ids = set(record_ids)
        tests.append(lambda value: value["id"] in ids)
    if categories:
        tests.append(lambda value: any(one in value["categories"] for one in categories))
    if older_than is not None:
        cutoff = naive_utc(older_than)
        tests.append(lambda value: datetime.fromisoformat(value["created_at"]) < cutoff)
    if metadata:
        has = _metadata_test(metadata)
        tests.append(lambda value: has(_values.decode(value["metadata"])))
    if len(tests) <= 1:
        return tests[0] if tests else None
    return lambda value: all(test(value) for test in tests)


def _metadata_test(wanted: dict[str, Any]) -> Callable[[dict[str, Any]], bool]:
    """Compare whole Python values, as CrewAI does, but for a condition that has an operator."""
    conditions = {key: want for key, want in wanted.items() if _has_operator({key: want})}
    equal = [(key, want) for key, want in wanted.items() if key not in conditions]
    meets = compile_filter(conditions) or (lambda metadata: True)
    return lambda metadata: meets(metadata) and all(metadata.get(k) == want for k, want in equal)


def _has_operator(want: Any) -> bool:
    return isinstance(want, dict) and any(
        re.match(r"\$\w", str(key)) or _has_operator(child) for key, child in want.items()
    )
