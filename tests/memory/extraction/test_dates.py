from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeep_memory.extraction.dates import resolve_dates, strip_dates

WEDNESDAY = datetime(2024, 1, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "date"),
    [
        ("I moved yesterday", "30 January 2024"),
        ("I flew the day before yesterday", "29 January 2024"),
        ("I leave tomorrow morning", "1 February 2024"),
        ("I saw her LAST NIGHT", "30 January 2024"),
        ("I start next week", "week of 5 February 2024"),
        ("I married last month", "December 2023"),
        ("I retire next month", "February 2024"),
        ("I graduated last year", "2023"),
        ("I ran last Friday", "26 January 2024"),
        ("I ran last Wednesday", "24 January 2024"),
        ("I fly next Wednesday", "7 February 2024"),
        ("I fly this Monday", "5 February 2024"),
        ("I arrived this Monday", "29 January 2024"),
        ("We camped last weekend", "weekend of 27 January 2024"),
        ("We camped this weekend", "weekend of 27 January 2024"),
        ("We are camping this weekend", "weekend of 3 February 2024"),
        ("I quit last March", "March 2023"),
        ("I graduate next May", "May 2024"),
        ("I quit 3 years ago", "2021"),
        ("I quit twenty-five years ago", "1999"),
        ("I quit a decade ago", "2014"),
        ("I quit a few months ago", "around October 2023"),
        ("I'm moving in two weeks", "week of 12 February 2024"),
        ("I move in two weeks", "week of 12 February 2024"),
        ("I retire in 5 years' time", "2029"),
        ("It ends ten days from now", "10 February 2024"),
    ],
)
def test_a_phrase_keeps_its_words_and_gains_its_date(text, date):
    assert resolve_dates(f"{text}.", WEDNESDAY) == f"{text} ({date})."


@pytest.mark.parametrize(
    "text",
    [
        "I swim on Fridays.",
        "I am paid on the last Friday of the month.",
        "It was my last year at school.",
        "I built it in two weeks.",
        "I run three times in a week.",
        "I think this may work.",
        "I quit 2.5 years ago.",
        "I quit two and a half years ago.",
        "Write to today@example.com or see example.com/tomorrow.",
        "It fell 999 decades ago.",
    ],
)
def test_habits_durations_and_lookalikes_are_left_alone(text):
    assert resolve_dates(text, WEDNESDAY) == text


def test_the_day_is_the_speakers_own():
    auckland = WEDNESDAY.astimezone(timezone(timedelta(hours=13)))
    assert resolve_dates("today", auckland) == "today (1 February 2024)"


def test_the_users_own_brackets_survive_stripping():
    text = "I saw Dune (2021) yesterday."
    assert strip_dates(resolve_dates(text, WEDNESDAY)) == text


WORDS = ["I will", "in", "two", "9", "days", "years", "ago", "from", "now", "today", "last", "next"]
WORDS += ["week", "Friday", "May", "night", "morning", "the", "tomorrow", "\0", "\ud800", "İ", "."]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS), max_size=10).map(" ".join), st.datetimes())
def test_resolving_is_idempotent_and_reversible(text, said_at):
    resolved = resolve_dates(text, said_at)
    assert resolve_dates(resolved, said_at) == resolved
    assert strip_dates(resolved) == text
