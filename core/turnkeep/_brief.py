"""What is recalled for a prompt. Reprs leave out what users wrote."""

import base64
import hashlib
from dataclasses import dataclass, field
from datetime import datetime

from turnkeep._chunks import CHUNK, word_chunks
from turnkeep._types import Fact

FACTS_HEADING = "What the user has said:"
QUOTES_HEADING = "From the user's earlier messages:"


@dataclass(frozen=True, slots=True, kw_only=True)
class Quote:
    """Sentences of one user turn, word for word."""

    text: str = field(repr=False)
    turn_id: str
    session_id: str
    occurred_at: datetime
    question: str | None = field(default=None, repr=False)
    """What the assistant had asked, if the quote is a short answer."""
    speaker: str | None = None
    """Who said it, if it was not the user whose memory holds it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Line:
    """One line of a brief: a fact, facts that contradict each other, or a quote."""

    ref: str
    """Short ASCII with no words in it, from which the same line can be written again.

    The part before the first colon names what is told, whichever dates and marks come with it.
    """
    heading: str
    text: str = field(repr=False)
    facts: tuple[Fact, ...] = ()
    quote: Quote | None = None


@dataclass(frozen=True, slots=True)
class Brief:
    """The facts and quotes that bear on a request."""

    lines: tuple[Line, ...] = ()

    @property
    def text(self) -> str:
        """The lines under their headings, for a prompt; or "" if there are none."""
        sections: dict[str, list[str]] = {}
        for line in self.lines:
            sections.setdefault(line.heading, [line.heading]).append(f"- {line.text}")
        return "\n".join(row for section in sections.values() for row in section)

    @property
    def facts(self) -> tuple[Fact, ...]:
        return tuple(fact for line in self.lines for fact in line.facts)

    @property
    def quotes(self) -> tuple[Quote, ...]:
        return tuple(line.quote for line in self.lines if line.quote)


def one_line(text: str) -> str:
    """Return a text with single spaces, so that it cannot pose as a heading or as another line."""
    if len(text) <= CHUNK:
        return " ".join(text.split())
    lines = (" ".join(chunk.split()) for chunk in word_chunks(text, longest_word=len(text)))
    return " ".join(filter(None, lines))


def fingerprint(text: str) -> str:
    """Return 8 URL-safe characters that tell a text from a user's others, in any database."""
    digest = hashlib.sha256(one_line(text).encode("utf-8", "surrogatepass")).digest()
    return base64.urlsafe_b64encode(digest[:6]).decode()
