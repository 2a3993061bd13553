"""Matches the days that a query names, in English or ISO form, with the days of turns."""

from __future__ import annotations

import calendar
import re
from datetime import date, timedelta
from typing import NamedTuple

from turnkeep._undated import is_undated

_MONTHS = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_ABBREVIATIONS = "jan feb mar apr may jun jul aug sep oct nov dec"
_DAY = r"[0-3]?[0-9]"
_NAMED = re.compile(
    rf"""
    (?: \b(?P<cue>in|of|during|since|last|this|early|mid|late)[ -]
      | \b(?P<before>{_DAY})(?:st|nd|rd|th)?[ ](?:of[ ])? )?
    \b(?P<month>{_MONTHS})\b\.?
    (?: [ ](?P<after>{_DAY})(?:st|nd|rd|th)?\b )?
    (?: ,?[ ]?(?P<year>[12][0-9]{{3}})\b )?
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_ISO = re.compile(r"\b([12][0-9]{3})-([01][0-9])(?:-([0-3][0-9]))?(?![0-9])")
_ANY_LEAP_YEAR = 2000
_MAX_DATES = 8
# People tell of a day during the week that follows it.
_DAYS_OF_TELLING = 8


class NamedDays(NamedTuple):
    """Labels of days."""

    exact: list[str]
    """The single days that were named."""
    around: list[str]
    """The named days and months, and the week after each."""


def day_labels(day: date) -> list[str]:
    return [] if is_undated(day) else [_label(day, with_year=True), _label(day, with_year=False)]


def named_days(text: str) -> NamedDays:
    found = [(year, int(month), day) for year, month, day in _ISO.findall(text)]
    for cue, before, month, after, year in _NAMED.findall(text):
        # On their own, "may" and "march" are more often verbs.
        if cue or before or after or year:
            number = _ABBREVIATIONS.split().index(month[:3].lower()) + 1
            found.append((year, number, before or after))
    named = NamedDays([], [])
    for year, month, day in found[:_MAX_DATES]:
        try:
            first = date(int(year or _ANY_LEAP_YEAR), month, int(day or 1))
        except ValueError:
            continue
        length = 1 if day else calendar.monthrange(first.year, month)[1]
        labels = [
            _label(first + timedelta(offset), with_year=bool(year))
            for offset in range(length + _DAYS_OF_TELLING)
        ]
        named.around.extend(labels)
        if day:
            named.exact.append(labels[0])
    return named


def _label(day: date, *, with_year: bool) -> str:
    return f"#{day.year if with_year else ''}-{day.month}-{day.day}"
