"""Writes the lines of a brief, and writes them again from their refs.

A ref names a text by its fingerprint and not by an id, so it holds on every back end and after an
export. Stored prompts depend on refs: an existing one must always give the same line.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from turnkeep._brief import FACTS_HEADING, Brief, Line, fingerprint, one_line
from turnkeep._types import Fact
from turnkeep.context.tokens import estimate_tokens

_FACT = re.compile(r"f([\w-]{8})([0-9]{0,9}):([0-9]{8})?(r?)", re.ASCII)


class Mention(NamedTuple):
    """A fact, and what a line says about it."""

    fact: Fact
    day: date | None = None
    replaces: bool = False
    repeat: int = 0
    """How many earlier versions had the same words."""


def fact_line(mentions: Sequence[Mention]) -> Line:
    """Return the line for one fact, or for several that contradict each other."""
    names, marks, texts = [], [], []
    for fact, day, replaces, repeat in mentions:
        names.append(f"f{fingerprint(fact.text)}{repeat or ''}")
        marks.append(_stamp(day) + "r" * replaces)
        notes = [f"said {day}"] * bool(day) + ["replaces an earlier statement"] * replaces
        texts.append(one_line(fact.text) + (f" ({'; '.join(notes)})" if notes else ""))
    return Line(
        ref=f"{'+'.join(names)}:{'+'.join(marks)}",
        heading=FACTS_HEADING,
        text="These contradict each other: " * (len(texts) > 1) + " / ".join(texts),
        facts=tuple(mention.fact for mention in mentions),
    )


def restore_fact_line(ref: str, find: Callable[[str, int], Fact | None]) -> Line | None:
    """Write a line again. `find` looks a fact up by its text's fingerprint and its `repeat`."""
    names, _, marks = ref.partition(":")
    mentions = []
    try:
        for name, mark in zip(names.split("+"), marks.split("+"), strict=True):
            if not (match := _FACT.fullmatch(f"{name}:{mark}")):
                return None
            repeat, day = int(match[2] or 0), date.fromisoformat(match[3]) if match[3] else None
            if (fact := find(match[1], repeat)) is None:
                return None
            mentions.append(Mention(fact, day, bool(match[4]), repeat))
    except ValueError:
        return None
    return fact_line(mentions)


def within(brief: Brief, tokens: int) -> Brief:
    """Drop lines from the end until the text fits."""
    while estimate_tokens(brief.text) > tokens:
        brief = replace(brief, lines=brief.lines[:-1])
    return brief


def _stamp(day: date | None) -> str:
    return day.isoformat().replace("-", "") if day else ""
