"""The time of an old message whose store kept no date.

It is a time in 1970. So it sorts before all dated messages, and every back end and export holds it.
"""

import itertools
import time
from datetime import UTC, date, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Starting from the clock puts a later import after an earlier one.
_ticks = itertools.count(time.time_ns() // 1_000_000)


def undated() -> datetime:
    """Return an `occurred_at` for a message of unknown date. Each is later than the one before.

    Such a message never overrides a dated one, and never brings back what was forgotten.
    """
    return _EPOCH + timedelta(microseconds=next(_ticks))


def is_undated(when: date | None) -> bool:
    """Return whether a time, or its day, came from `undated` and so means nothing to a reader."""
    return when is not None and when.year == _EPOCH.year
