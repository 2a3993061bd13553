"""Cuts a long text up, since a built-in holds the GIL for as long as its whole argument takes."""

import re
from collections.abc import Iterator

CHUNK = 2**16

_SPACE = re.compile(r"\s")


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
