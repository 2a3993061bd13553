"""Pins phrases such as "last week" to the calendar, so that a fact stays true as it ages."""

import re
from datetime import date, datetime, timedelta

from turnkeep._undated import is_undated

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WORDS = (
    *("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen"),
    *("eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
NUMBERS = {word: n for n, word in enumerate(_WORDS, 1)}
NUMBERS |= {tens: 10 * n for n, tens in enumerate(_TENS, 2)}
_EXACT = {"a": 1, "an": 1} | NUMBERS
_VAGUE = {"a couple of": 2, "a couple": 2, "a few": 3, "several": 4}
_DAYS = {
    "the day before yesterday": -2,
    "the day after tomorrow": 2,
    "yesterday": -1,
    "last night": -1,
    "today": 0,
    "tonight": 0,
    "this morning": 0,
    "this afternoon": 0,
    "this evening": 0,
    "tomorrow": 1,
}
_STEPS = {"last": -1, "this past": -1, "this": 0, "next": 1, "this coming": 1}
_MONTH = "|".join(_MONTHS)

# Words that make the phrase after them a span, a habit or a part of a longer number.
_NOT_AFTER = (
    *("the", "my", "our", "his", "their", "your", "every", "each", "once", "twice"),
    *("times", "half", "hundred", "hundred and"),
)
_COUNT = "|".join(
    [r"\d{1,3}", f"(?:{'|'.join(_TENS)})[ -](?:{'|'.join(_WORDS[:9])})", *_VAGUE, *_EXACT]
)
_UNIT = "day|week|fortnight|month|year|decade"
_ADDED = (
    rf" \((?:around )?(?:(?:week|weekend) of )?(?:(?:\d\d? )?(?:{_MONTH}) )?(?:1[89]|2\d)\d\d\)"
)
_PHRASE = re.compile(
    r"(?<![\w./@-])(?=\w)"
    + "".join(rf"(?<!\b{word} )" for word in _NOT_AFTER)
    + rf"""(?:(?P<day>{"|".join(_DAYS)})(?: (?:morning|afternoon|evening|night))?"""
    rf"|(?P<step>{'|'.join(_STEPS)}) "
    rf"(?P<period>weekend|week|month|year|{'|'.join(_WEEKDAYS)}|(?!may\b)(?:{_MONTH})|(?-i:May))"
    rf"|(?P<count>{_COUNT}) (?P<unit>{_UNIT})s? (?P<way>ago|from now|from today)"
    rf"|in (?P<ahead>{_COUNT}) (?P<ahead_unit>{_UNIT})s?(?:['’]s? time)?(?! from (?:now|today))"
    rf")(?![\w'’@/-]|\.\w)(?P<added>{_ADDED})?",
    re.IGNORECASE | re.ASCII,
)
# "In two weeks" is a duration in "I built it in two weeks", so it needs a sign of the future.
_FUTURE = re.compile(
    r"\b(?:will|shall|gonna|going to|due|starting|plan\w*|expect\w*|is|are|starts?|ends?|begins?"
    r"|leaves?|moves?|turns?|retires?|graduates?|expires?|fly|have an?|am \w+ing)\b"
    r"|['’]ll\b|['’](?:m|re) \w+ing\b",
    re.IGNORECASE,
)
_PAST = re.compile(
    r"\b(?:was|were|had|did|went|saw|got|met|ran|left|won|\w{3,}ed)\b", re.IGNORECASE
)
_LOOK_BACK = 120


def resolve_dates(text: str, said_at: datetime) -> str:
    """Write the date after each relative phrase: "yesterday" becomes "yesterday (4 May 2024)".

    The day is that of `said_at`, at its own offset from UTC. A date is only as precise as its
    phrase, habits ("on Fridays") are left alone, and a phrase that has its date is not dated again.
    """

    def pin(match: re.Match[str]) -> str:
        if match["added"]:
            return match[0]
        try:
            when = _describe(match, said_at.date())
        except (OverflowError, ValueError):
            return match[0]
        # Only what `_ADDED` recognises may be written, or a second pass would write it again.
        return f"{match[0]} ({when})" if re.fullmatch(_ADDED, f" ({when})") else match[0]

    return text if is_undated(said_at) else _PHRASE.sub(pin, text)


def strip_dates(text: str) -> str:
    """Remove the dates that `resolve_dates` wrote."""
    return _PHRASE.sub(lambda match: match[0].removesuffix(match["added"] or ""), text)


def mentions_date(text: str) -> bool:
    """Whether `text` holds a phrase that is relative to the day it was said."""
    return _PHRASE.search(text) is not None


def _describe(match: re.Match[str], today: date) -> str:
    if match["day"]:
        return _shift(today, _DAYS[match["day"].lower()], "day")
    before = match.string[max(0, match.start() - _LOOK_BACK) : match.start()]
    if match["step"]:
        step, period = _STEPS[match["step"].lower()], match["period"].lower()
        return _period(today, step, period, past=not _FUTURE.search(before) and _is_past(before))
    if match["ahead"] and not _FUTURE.search(before):
        return ""
    amount = (match["count"] or match["ahead"]).lower()
    count = _VAGUE.get(amount) or sum(_EXACT.get(n) or int(n) for n in re.split("[ -]", amount))
    sign = -1 if (match["way"] or "").lower() == "ago" else 1
    when = _shift(today, sign * count, (match["unit"] or match["ahead_unit"]).lower())
    return f"around {when}" if amount in _VAGUE else when


def _is_past(text: str) -> bool:
    return _PAST.search(text) is not None


def _period(today: date, step: int, period: str, *, past: bool) -> str:
    if period == "weekend":
        saturday = today + timedelta(days=5 - today.weekday(), weeks=step)
        if step == 0 and past and saturday > today:
            saturday -= timedelta(weeks=1)
        return f"weekend of {_day(saturday)}"
    if period in _WEEKDAYS:
        gap = _gap(today.weekday(), _WEEKDAYS.index(period), 7, step, past=past)
        return _shift(today, gap, "day")
    if period.title() in _MONTHS:
        gap = _gap(today.month - 1, _MONTHS.index(period.title()), 12, step, past=past)
        return _shift(today, gap, "month")
    return _shift(today, step, period)


def _gap(now: int, named: int, cycle: int, step: int, *, past: bool) -> int:
    """Steps to the nearest `named` day or month. Only "this" can mean the current one."""
    if step < 0 or (step == 0 and past):
        return -((now - named) % cycle or cycle * abs(step))
    return (named - now) % cycle or cycle * step


def _shift(today: date, count: int, unit: str) -> str:
    if unit == "day":
        return _day(today + timedelta(days=count))
    if unit in ("week", "fortnight"):
        weeks = count if unit == "week" else 2 * count
        return f"week of {_day(today + timedelta(days=-today.weekday(), weeks=weeks))}"
    if unit == "month":
        year, month = divmod(today.year * 12 + today.month - 1 + count, 12)
        return f"{_MONTHS[month]} {year}"
    return str(today.year + count * (1 if unit == "year" else 10))


def _day(day: date) -> str:
    # strftime's month names follow the locale.
    return f"{day.day} {_MONTHS[day.month - 1]} {day.year}"
