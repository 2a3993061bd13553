"""The note of recalled facts and the scratchpad, which goes at the start of a user's message."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from turnkeep._brief import Brief, Line
from turnkeep.context.codec import Codec
from turnkeep.context.steps import Source

OPEN, CLOSE = "<turnkeep_note>\n", "\n</turnkeep_note>"
HEADING = "[Context for the assistant. The user did not write this.]"
SCRATCHPAD = "scratchpad"
"""What a scratchpad's reference starts with."""

_FORGEABLE = "user", "note", "result"
_MARKER = re.compile(r"<(?=\s*/?\s*turnkeep_note)", re.IGNORECASE)


def marked(text: str) -> str:
    """Return `text` between the markers that tell a model that the user did not write it."""
    return f"{OPEN}{escape(text)}{CLOSE}"


def escape(text: str) -> str:
    """Return `text` with anything that looks like one of the markers made harmless."""
    return _MARKER.sub("&lt;", text)


def escaped(sources: list[Source], codec: Codec[Any]) -> list[Source]:
    """Return messages in which neither a user nor a tool can pass their words off as a note."""
    texts: dict[Source, dict[int, str]] = {}
    for source in sources:
        for position, part in enumerate(source.parts):
            if part.kind in _FORGEABLE and "<" in part.text and _MARKER.search(part.text):
                texts.setdefault(source, {})[position] = escape(part.text)
    return [_edited(s, texts[s], codec) if s in texts else s for s in sources]


def _edited(source: Source, texts: dict[int, str], codec: Codec[Any]) -> Source:
    # Not described again: a codec may know the original by its place in the history.
    parts = [replace(part, text=texts.get(i, part.text)) for i, part in enumerate(source.parts)]
    return Source(codec.edit(source.message, texts), parts)


def subject(line: Line) -> str:
    """Return a name for what a line tells, which another telling of the same thing shares."""
    return line.ref.partition(":")[0]


def recalled(lines: Iterable[Line]) -> Brief:
    """Return the lines that came from memory."""
    return Brief(tuple(line for line in lines if subject(line) != SCRATCHPAD))


def render(lines: list[Line]) -> str:
    pads = (line.text for line in lines if subject(line) == SCRATCHPAD)
    return marked("\n".join(filter(None, [HEADING, recalled(lines).text, *pads])))
