"""Ranks the turns of conversations, where a turn's meaning leans on those around it."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any, TypeVar

from turnkeep._search.index import Index
from turnkeep._search.matches import Matches, Query
from turnkeep._types import Vectors

K = TypeVar("K")


def embedded_text(role: str, content: str) -> str:
    """Return what to embed for a turn."""
    return content


def put_turn(
    index: Index[Any],
    key: Any,
    *,
    session: str | int,
    role: str,
    content: str,
    occurred_at: datetime | None,
    vector: Vectors | None = None,
    order: int | None = None,
) -> None:
    """Add a turn. Without `order`, a session's turns must be put oldest first."""
    index.put(key, content, vector, order=order, group=hash(session))


def turn_query(text: str, vector: Vectors | None) -> Query:
    return Query(text, vector)


def rank_turns(matches: Matches[K]) -> Iterator[tuple[K, float]]:
    """Yield the turns that match a `turn_query`, best first."""
    return matches.ranked(matches.fused())
