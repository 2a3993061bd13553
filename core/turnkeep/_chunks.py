"""Cuts up long sequences, and long texts, on which a built-in would hold the GIL throughout."""

import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

CHUNK = 2**16

_SPACE = re.compile(r"\s")


def batched(values: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Yield consecutive slices of at most `size` values."""
    return (values[start : start + size] for start in range(0, len(values), size))


def chunks(text: str) -> Iterator[str]:
    """Yield the text in pieces of `CHUNK` characters."""
    return (text[start : start + CHUNK] for start in range(0, len(text), CHUNK))


def word_chunks(text: str, *, longest_word: int) -> Iterator[str]:
    """Like `chunks`, but let each run on to the next space, if one is within `longest_word`."""
    start = 0
    while start < len(text):
        space = _SPACE.search(text, start + CHUNK, limit := start + CHUNK + longest_word)
        stop = space.start() if space else limit
        yield text[start:stop]
        start = stop
