"""Numbered pages of a list."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Generic, TypeVar

from fastapi import Query

T = TypeVar("T")

PAGE_SIZE = 50
PageNumber = Annotated[int, Query(ge=1, le=10**9)]


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    rows: Sequence[T]
    number: int
    has_next: bool


def read_page(
    number: int, read: Callable[[int, int], Sequence[T]], size: int = PAGE_SIZE
) -> Page[T]:
    """Return a page of what `read(limit, offset)` gives."""
    rows = read(size + 1, (number - 1) * size)
    return Page(rows[:size], number, len(rows) > size)


def page_of(number: int, rows: Iterable[T], size: int = PAGE_SIZE) -> Page[T]:
    """Return a page of `rows`, which are read no further than it needs."""
    return read_page(number, lambda limit, offset: [*islice(rows, offset, offset + limit)], size)
