"""Parses the timestamp formats that transcripts use."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from dateutil import parser

from turnkeep import _check
from turnkeep._errors import ValidationError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIX_TIME = re.compile(r"\d{9,19}(\.\d+)?")
_YEAR_FIRST = re.compile(r"\d{4}\D")
_YEAR_LAST = re.compile(r"(\d\d?)[./-](\d\d?)[./-]\d")
_TIME_OF_DAY = re.compile(r"\d\d?(:\d\d| ?[ap]\.?m|\d{2}$|\d{4}$)", re.IGNORECASE)
_MAX_LENGTH = 100


def join_times(fields: Iterable[object]) -> str:
    """Return the first time that is given, joined to a separate date field if it needs one."""
    times = [text for value in map(_unwrap, fields) if value and (text := str(value).strip())]
    if len(times) > 1 and _TIME_OF_DAY.match(times[0]):
        return f"{times[1]} {times[0]}"
    return times[0] if times else ""


def _unwrap(value: object) -> object:
    """Databases wrap a time, as in `{"$date": ...}` and `{"nanos": ..., "seconds": ...}`."""
    while isinstance(value, dict):
        value = next((each for name, each in value.items() if "nano" not in name.lower()), None)
    return value


def read_time(value: object, *, day_first: bool | None) -> datetime | None:
    """Return a time in UTC, or None for a blank. Refuse what could mean two different times."""
    text = "" if value is None else str(value).strip()
    when = _read(text, day_first) if text else None
    # Its facts would override all that is said until then. A local time may be hours ahead.
    if when and when > datetime.now(UTC) + timedelta(days=1):
        raise ValidationError(f"the time {text!r:.60} is in the future")
    return when


def _read(text: str, day_first: bool | None) -> datetime | None:
    with suppress(ValueError, OverflowError):
        if _UNIX_TIME.fullmatch(text) and len(text) != len("YYYYMMDDhhmmss"):
            # The digit count tells seconds from milli-, micro- and nanoseconds.
            scale = 1000 ** max(0, (len(text.partition(".")[0]) - 9) // 3)
            return _EPOCH + timedelta(seconds=float(text) / scale)
    with suppress(ValidationError):
        return _check.when(text, "time")
    numbers = _YEAR_LAST.match(text)
    # dateutil would swap the two in this date alone, and the file's other dates would be wrong.
    if day_first is not None and numbers and int(numbers[2 if day_first else 1]) > 12:
        flag = "--day-first" if day_first else "--month-first"
        raise ValidationError(f"the time {text!r:.60} does not fit {flag}")
    # dateutil would read "GMT+2" as two hours west, and JavaScript adds the zone's name.
    spelt = re.sub(r"(?:GMT|UTC)(?=[+-]\d)|\(.*\)$", "", text, flags=re.IGNORECASE)
    orders = (
        [False]
        if _YEAR_FIRST.match(text)
        else [day_first]
        if day_first is not None
        else [True, False]
    )
    readings = {_parse(spelt, text, order) for order in orders}
    if len(readings) > 1:
        raise ValidationError(f"the time {text!r} is ambiguous. Give --day-first or --month-first.")
    return readings.pop()


def _parse(text: str, shown: str, day_first: bool) -> datetime | None:
    def zone(name: str | None, offset: int | None) -> int:
        if name and offset is None:
            raise ValidationError(f"the zone in {shown!r} is ambiguous. Write it like +02:00.")
        return offset or 0

    try:
        if len(text) <= _MAX_LENGTH:
            # A part that the text leaves out comes from the default, and so differs.
            first, second = (
                parser.parse(text, default=default, dayfirst=day_first, tzinfos=zone)
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
            )
            if first == second:
                return _check.when(first, "time")
    except ValidationError:
        raise
    except (ValueError, OverflowError):
        pass
    raise ValidationError(
        f"the time {shown!r:.60} is not a whole date. Write it like 2026-03-14T09:30:00Z."
    )
