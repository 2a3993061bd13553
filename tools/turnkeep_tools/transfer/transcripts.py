"""Backfills a session from a plain chat transcript."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC
from itertools import islice
from typing import IO, Any

from turnkeep import _check, _json
from turnkeep._errors import ValidationError
from turnkeep._keep import User
from turnkeep._messages import read_turn
from turnkeep_backends.transfer.disk_map import DiskMap
from turnkeep_tools.transfer.json_stream import at_line, read_objects
from turnkeep_tools.transfer.times import read_time

_BATCH = 100
_TIME_FIELDS = (
    "occurred_at",
    "time",
    "timestamp",
    "created_at",
    "createdat",
    "date",
    "datetime",
    "ts",
)
_KNOWN_FIELDS = frozenset({"role", "content", "messages", *_TIME_FIELDS})
_TIME_OF_DAY = re.compile(r"\d\d?(:\d\d| ?[ap]\.?m|\d{2}$|\d{4}$)", re.IGNORECASE)


def import_transcript(
    file: IO[bytes],
    user: User,
    session_id: str,
    *,
    digest: Callable[[str], str],
    day_first: bool | None,
    rate: float | None,
    progress: Callable[[int, int], object],
) -> Counter[str]:
    """Append a file's messages, after checking all of them, at up to `rate` a second.

    Return how many turns were "stored" and how many were "present" already.
    """
    total = sum(1 for _ in _turns(file, digest, day_first))
    if not total:
        raise ValidationError("The file holds no messages")
    counts: Counter[str] = Counter()
    turns, started = _turns(file, digest, day_first), time.monotonic()
    size = _BATCH if rate is None else max(1, int(min(_BATCH, rate / 4)))
    while batch := list(islice(turns, size)):
        if rate is not None:
            time.sleep(max(0, started + counts["stored"] / rate - time.monotonic()))
        stored = user.history.append(session_id, batch)
        counts.update("stored" if turn.created else "present" for turn in stored)
        progress(counts.total(), total)
    return counts


def _turns(
    file: IO[bytes], digest: Callable[[str], str], day_first: bool | None
) -> Iterator[dict[str, Any]]:
    # A turn's idempotency key is a hash chain over the turns that share its timestamp, or have
    # none. So a file that has grown adds only its new turns, while "yes" said twice stays two.
    key = last_time = ""
    with DiskMap() as last_keys:
        for line, path, message in _messages(file):
            with at_line(line):
                message["occurred_at"] = read_time(_pop_time(message), day_first=day_first)
                if isinstance(role := message.get("role"), str):
                    message["role"] = role.strip()
                turn = read_turn(message, path, extract=False)
            its_time = turn.occurred_at and turn.occurred_at.astimezone(UTC).isoformat()
            if its_time and its_time != last_time:
                last_keys.add([last_time], key)
                key, last_time = last_keys.first([its_time], remove=True) or its_time, its_time
            key = digest(_json.text([key, turn.role, turn.content, turn.payload]))
            yield message | {"idempotency_key": turn.idempotency_key or f"import:{key}"}


def _pop_time(message: dict[str, Any]) -> str:
    """Remove the time fields and return the first, joined to a separate date field if any."""
    given = (message.pop(name, None) for name in _TIME_FIELDS)
    times = [text for value in given if value is not None and (text := str(value).strip())]
    if len(times) > 1 and _TIME_OF_DAY.match(times[0]):
        return f"{times[1]} {times[0]}"
    return times[0] if times else ""


def _messages(file: IO[bytes]) -> Iterator[tuple[int, str, dict[str, Any]]]:
    for line, value in read_objects(file):
        with at_line(line):
            fields = _normalise_keys(value)
            if "messages" in fields and "role" not in fields:
                inner = _check.many(fields["messages"], "messages")
                found = {f"messages[{i}]": message for i, message in enumerate(inner)}
            else:
                found = {"message": fields}
            for path, message in found.items():
                if not isinstance(message, dict):
                    raise ValidationError(f"{path} must be an object")
                found[path] = _normalise_keys(message)
        for path, message in found.items():
            yield line, path, message


def _normalise_keys(message: dict[str, Any]) -> dict[str, Any]:
    """Lower-case and strip the names of known fields. Other names stay as they are."""
    normalised = {
        plain if (plain := name.strip().lower()) in _KNOWN_FIELDS else name: value
        for name, value in message.items()
    }
    if len(normalised) < len(message):
        raise ValidationError("an object has the same field twice, in different letter case")
    return normalised
