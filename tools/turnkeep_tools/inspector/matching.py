"""Finds a query's words in a text, and cuts an excerpt with each match marked."""

import re
import unicodedata
from functools import lru_cache

from turnkeep_memory.search.words import keywords

Excerpt = list[tuple[str, bool]]
"""Pieces of a text in order, each with whether it is a match."""

_BEFORE, _LENGTH = 80, 320
_MAX_WORDS = 32
_SHORTEST_STEM = 4
_ACCENTS = "[\u0300-\u036f]*"
_NOT_ASCII = re.compile(r"[^\0-\x7f]")


def loosely(text: str) -> str:
    """Return a text without its spaces, accents and letter case, to compare ids by."""
    return re.sub(rf"\s|{_ACCENTS}", "", unicodedata.normalize("NFKD", text).casefold())


class Words:
    """A query. Each word matches the start of a word, with any case, accents or English ending."""

    def __init__(self, query: str) -> None:
        words = re.sub(_ACCENTS, "", _fold(query)).split()
        words = [word.strip("\"'.,;:!?“”") or word for word in words]
        words = [word for word in words if keywords(word)] or words
        self._each = [re.compile(_pattern(word)) for word in dict.fromkeys(words)][:_MAX_WORDS]
        self._any = re.compile("|".join(pattern.pattern for pattern in self._each))

    def excerpt(self, text: str) -> Excerpt | None:
        """Return the text around its first match, or None unless it has every word."""
        folded = _fold(text)
        found = [pattern.search(folded) for pattern in self._each]
        if not (found and all(found)):
            return None
        first = min(match.start() for match in found if match)
        start = max(0, first - _BEFORE)
        if start:
            start = text.find(" ", start, first) + 1 or start
        stop, pieces = start + _LENGTH, [("…" * bool(start), False)]
        for match in self._any.finditer(folded, first, stop):
            pieces += [(text[start : match.start()], False), (text[slice(*match.span())], True)]
            start = match.end()
        return [*pieces, (text[start:stop] + "…" * (stop < len(text)), False)]


def _pattern(word: str) -> str:
    if not word[0].isascii() or not word[0].isalnum():
        # In some scripts no space comes before a word.
        return "".join(re.escape(character) + _ACCENTS for character in word)
    # The stemmer turns a final y into i, and may add an e.
    stem = "".join(keywords(word)).rstrip("ie")
    if word.isalpha() and len(stem) >= _SHORTEST_STEM and word.startswith(stem):
        word = stem
    letters = "".join(re.escape(character) + _ACCENTS for character in word)
    return f"(?<![a-z0-9]){letters}[a-z\u0300-\u036f]*"


def _fold(text: str) -> str:
    """Lower a text and drop its accents. Every character keeps its position."""
    return _NOT_ASCII.sub(lambda match: _fold_character(match[0]), text).lower()


@lru_cache(4096)
def _fold_character(character: str) -> str:
    base = unicodedata.normalize("NFD", character)[0]
    return (base if base.isascii() else character).casefold()[0]
