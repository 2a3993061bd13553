"""Times as the tables hold them: whole microseconds since 1970, in UTC."""

import time
from datetime import UTC, datetime, timedelta, timezone
from typing import overload

SECOND = 1_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def now() -> int:
    return int(time.time() * SECOND)


@overload
def to_micros(when: datetime) -> int: ...
@overload
def to_micros(when: None) -> None: ...
def to_micros(when: datetime | None) -> int | None:
    return None if when is None else (when - _EPOCH) // _MICROSECOND


@overload
def from_micros(micros: int) -> datetime: ...
@overload
def from_micros(micros: None) -> None: ...
def from_micros(micros: int | None) -> datetime | None:
    return None if micros is None else _EPOCH + micros * _MICROSECOND


def utc_offset(when: datetime) -> int:
    """Return the seconds by which a time's own zone is ahead of UTC."""
    return int((when.utcoffset() or timedelta()).total_seconds())


def at_offset(when: datetime, utc_offset: int) -> datetime:
    return when.astimezone(timezone(timedelta(seconds=utc_offset)))
