"""Writes the lines of a brief, and writes them again from their refs.

A ref names a text by its fingerprint and not by an id, so it holds on every back end and after an
export. Stored prompts depend on refs: an existing one must always give the same line.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from turnkeep._backend import AGENT_SOURCE
from turnkeep._brief import FACTS_HEADING, QUOTES_HEADING, Brief, Line, Quote, fingerprint, one_line
from turnkeep._types import Fact
from turnkeep._undated import is_undated
from turnkeep.context.tokens import estimate_tokens
from turnkeep_memory.recall.quotes import QuotableTurn, Sentence

_FACT = re.compile(r"f([\w-]{8})([0-9]{0,9})((?:@[\w-]{8})?):([0-9]{8})?(r?)(n?)a?", re.ASCII)
_QUOTE = re.compile(r"q[\w-]{8}:(-?[0-9a-f]{1,15})((?:\.[0-9]{1,9})+)(n?)", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNDATED = "date unknown"


class Mention(NamedTuple):
    """A fact, and what a line says about it."""

    fact: Fact
    day: date | None = None
    replaces: bool = False
    newer: bool = False
    repeat: int = 0
    """How many earlier versions had the same words."""


def speaker_tag(speaker: str | None) -> str:
    """Return what a ref holds to tell another speaker's words from the same words of the user."""
    return "" if speaker is None else f"@{fingerprint(speaker)}"


def _attributed(speaker: str | None, text: str) -> str:
    return text if speaker is None else f"Said by {one_line(speaker)!r}: {text}"


def fact_line(mentions: Sequence[Mention]) -> Line:
    """Return the line for one fact, or for several that contradict each other."""
    names, marks, texts = [], [], []
    for fact, day, replaces, newer, repeat in mentions:
        names.append(f"f{fingerprint(fact.text)}{repeat or ''}{speaker_tag(fact.speaker)}")
        # A fact that rests on a turn is the user's, whatever that turn's source is called.
        by_agent = fact.source == AGENT_SOURCE and not fact.source_ids
        marks.append(_stamp(day) + "r" * replaces + "n" * newer + "a" * by_agent)
        notes = [_UNDATED if is_undated(day) else f"said {day}"] * bool(day)
        notes += ["replaces an earlier statement"] * replaces
        notes += ["newer"] * newer + ["saved by the assistant"] * by_agent
        text = _attributed(fact.speaker, one_line(fact.text))
        texts.append(text + (f" ({'; '.join(notes)})" if notes else ""))
    return Line(
        ref=f"{'+'.join(names)}:{'+'.join(marks)}",
        heading=FACTS_HEADING,
        text="These contradict each other: " * (len(texts) > 1) + " / ".join(texts),
        facts=tuple(mention.fact for mention in mentions),
    )


def restore_fact_line(ref: str, find: Callable[[str, int, str], Fact | None]) -> Line | None:
    """Write a line again. `find` takes a text's fingerprint, a `repeat` and a `speaker_tag`."""
    names, _, marks = ref.partition(":")
    mentions = []
    try:
        for name, mark in zip(names.split("+"), marks.split("+"), strict=True):
            if not (match := _FACT.fullmatch(f"{name}:{mark}")):
                return None
            repeat, day = int(match[2] or 0), date.fromisoformat(match[4]) if match[4] else None
            if (fact := find(match[1], repeat, match[3])) is None:
                return None
            mentions.append(Mention(fact, day, bool(match[5]), bool(match[6]), repeat))
    except ValueError:
        return None
    return fact_line(mentions)


def quote_line(sentences: Sequence[Sentence], newer: bool) -> Line:
    """Return the line for some sentences of one turn, given in order."""
    turn, question = sentences[0].turn, asked.text if (asked := sentences[0].question) else None
    text = sentences[0].text
    for before, sentence in pairwise(sentences):
        gap = turn.content[before.span.stop : sentence.span.start]
        text += (" … " if gap.strip() else " " * bool(gap)) + sentence.text
    told = _attributed(turn.speaker, f'(asked "{question}") {text}' if question else text)
    starts = "".join(f".{sentence.span.start}" for sentence in sentences)
    said_at = (turn.said_at - _EPOCH) // _MICROSECOND
    day = _UNDATED if is_undated(turn.said_at) else turn.said_at.date()
    return Line(
        ref=f"q{fingerprint(told)}:{said_at:x}{starts}{'n' * newer}",
        heading=QUOTES_HEADING,
        text=f"{day}{' (newer)' * newer}: {told}",
        quote=Quote(
            text=text,
            turn_id=turn.id,
            session_id=turn.session_id,
            occurred_at=turn.said_at.astimezone(UTC),
            question=question,
            speaker=turn.speaker,
        ),
    )


def quoted_time(ref: str) -> int | None:
    """Return when a quote's turn was said, in microseconds since 1970; None for another ref."""
    return int(match[1], 16) if (match := _QUOTE.fullmatch(ref)) else None


def restore_quote_line(ref: str, turns: Iterable[QuotableTurn]) -> Line | None:
    """Write a line again, given the turns that were said at its `quoted_time`."""
    if match := _QUOTE.fullmatch(ref):
        starts = {int(start) for start in match[2].split(".")[1:]}
        for turn in turns:
            sentences = [each for each in turn.sentences if each.span.start in starts]
            if sentences and (line := quote_line(sentences, bool(match[3]))).ref == ref:
                return line
    return None


def within(brief: Brief, tokens: int) -> Brief:
    """Drop lines from the end until the text fits."""
    while estimate_tokens(brief.text) > tokens:
        brief = replace(brief, lines=brief.lines[:-1])
    return brief


def _stamp(day: date | None) -> str:
    return day.isoformat().replace("-", "") if day else ""
