"""Summarises a session with its own most telling sentences."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from turnkeep_memory.search.words import keywords

MAX_CHARACTERS = 800
_MAX_SENTENCES = 6
_SENTENCE_CHARACTERS = 240
_TURN_CHARACTERS = 4000
_MACHINE_ROLES = frozenset({"system", "developer", "tool", "function"})
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
# A full stop after an initial or a title such as "Dr." ends no sentence.
_BREAK = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DMS][rst]\.)(?<!\bMrs\.)\s+(?![a-z])|(?<=[。！？।])|\n"
)


class _Sentence(NamedTuple):
    position: int
    line: str
    words: frozenset[str]
    weight: float


def summarise(turns: Iterable[tuple[str, str]]) -> str:
    """Return a few `role: sentence` lines in the order they were said, given roles and contents.

    Prompts, tool results and code are left out unless there is nothing else.
    """
    said = [(role, content[:_TURN_CHARACTERS]) for role, content in turns]
    spoken = [(role, _CODE.sub("\n", text)) for role, text in said if role not in _MACHINE_ROLES]
    sentences = list(_sentences(spoken)) or list(_sentences(said))
    counts = Counter(word for sentence in sentences for word in sentence.words)
    # A topic is a word that comes back, though not in every sentence as pleasantries do.
    worth = {
        word: math.log1p(count) * math.log1p(len(sentences) / count)
        for word, count in counts.items()
    }

    def gain(sentence: _Sentence) -> float:
        covered = math.fsum(worth[word] for word in sentence.words)
        return sentence.weight * covered / math.sqrt(len(sentence.words) + 4)

    chosen: list[_Sentence] = []
    room = MAX_CHARACTERS
    while sentences and len(chosen) < _MAX_SENTENCES:
        best = max(sentences, key=gain)
        if chosen and not gain(best):
            break
        chosen.append(best)
        room -= len(best.line) + 1
        worth.update(dict.fromkeys(best.words, 0))
        sentences = [sentence for sentence in sentences if len(sentence.line) <= room]
    return "\n".join(sentence.line for sentence in sorted(chosen))


def _sentences(turns: Iterable[tuple[str, str]]) -> Iterator[_Sentence]:
    position = 0
    for role, content in turns:
        for part in _BREAK.split(content):
            if not (text := " ".join(part.split())):
                continue
            if len(text) > _SENTENCE_CHARACTERS:
                text = text[:_SENTENCE_CHARACTERS].rsplit(" ", 1)[0] + "…"
            # What the user wants matters more than the wording of the replies.
            weight = 1.5 if role == "user" else 0.7 if text.endswith("?") else 1
            position += 1
            yield _Sentence(position, f"{role}: {text}", frozenset(keywords(text)), weight)
