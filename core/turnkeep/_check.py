"""Argument validation, shared by every back end.

Each function returns the normalised value, or raises a `ValidationError` that names the argument,
which it is given as `what`.
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import Any, TypeVar, cast

import numpy as np

from turnkeep import _json
from turnkeep._errors import ValidationError
from turnkeep._types import Vectors

# Names are in database indexes, and PostgreSQL refuses an index entry of over 2,704 bytes.
MAX_NAME_BYTES = 1024
MAX_RECORD_KEY_BYTES = 2048
MAX_LABEL_BYTES = 256
MAX_ROLE_LENGTH = 64
MAX_NAMESPACE_SEGMENTS = 20
MAX_INTEGER = 2**63 - 1
MAX_SECONDS = 1000 * 365 * 86400
MAX_QUERY_LENGTH = 10_000
MAX_FACT_LENGTH = 10_000

_ROLE_ALIASES = {"human": "user", "ai": "assistant"}

F = TypeVar("F", bound=Callable[..., Any])
When = datetime | date | str
Duration = float | timedelta


def flag(value: object, what: str, choices: str = "True or False") -> bool:
    """Check a flag. Anything but a boolean is refused: `"no"` and `lambda: False` are true."""
    if not isinstance(value, bool | np.bool_):
        raise ValidationError(f"{what} must be {choices}, not {type(value).__name__}")
    return bool(value)


def checks_flags(function: F) -> F:
    """Make a function refuse a non-boolean for each keyword that is `bool` or `bool | None`."""
    hints = inspect.get_annotations(function)
    optional = {key for key, hint in hints.items() if hint in (bool | None, "bool | None")}
    flags = optional | {key for key, hint in hints.items() if hint in (bool, "bool")}

    @functools.wraps(function)
    def checked(*args: Any, **options: Any) -> Any:
        for key, value in options.items():
            if type(value) is bool or key not in flags:
                continue
            if key not in optional:
                options[key] = flag(value, key)
            elif value is not None:
                options[key] = flag(value, key, "True, False or None")
        return function(*args, **options)

    @functools.wraps(function)
    async def achecked(*args: Any, **options: Any) -> Any:
        return await checked(*args, **options)

    return cast(F, achecked if inspect.iscoroutinefunction(function) else checked)


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise ValidationError(f"{what} must be a string, not {type(value).__name__}")
    _json.check_size(len(value), what)
    return value


def name(value: object, what: str, max_bytes: int = MAX_NAME_BYTES) -> str:
    """Check an id or a key, which databases keep as text."""
    value = text(value, what)
    if not value:
        raise ValidationError(f"{what} must not be empty")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise ValidationError(f"{what} must not contain a lone surrogate") from None
    if size > max_bytes:
        raise ValidationError(f"{what} is {size:,} bytes; the limit is {max_bytes:,}")
    if "\0" in value:
        raise ValidationError(f"{what} must not contain a NUL character")
    return value


def label(value: object, what: str) -> str:
    """Check a source or a tenant."""
    return name(value, what, MAX_LABEL_BYTES)


def role(value: object, what: str) -> str:
    lowered = name(value, what).lower()
    if len(lowered) > MAX_ROLE_LENGTH:
        raise ValidationError(f"{what} is longer than {MAX_ROLE_LENGTH} characters")
    return _ROLE_ALIASES.get(lowered, lowered)


def query(value: object) -> str:
    """Return a search query. A long one, such as a pasted document, loses its middle."""
    value, half = text(value, "query"), MAX_QUERY_LENGTH // 2
    return value if len(value) <= MAX_QUERY_LENGTH else f"{value[: half - 1]} {value[-half:]}"


def fact_text(value: object, what: str) -> str:
    value = text(value, what)
    if not value.strip() or len(value) > MAX_FACT_LENGTH:
        raise ValidationError(f"{what} must be 1 to {MAX_FACT_LENGTH:,} characters")
    return value


def many(values: object, what: str) -> list[Any]:
    """Return an iterable as a list. A string or a dict is refused as a likely mistake."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ValidationError(f"{what} must be a list, not {type(values).__name__}")
    return list(values)


def names(values: object, what: str) -> list[str]:
    return [name(value, f"{what}[{i}]") for i, value in enumerate(many(values, what))]


def prefix(value: object, what: str = "prefix") -> tuple[str, ...]:
    segments = () if value is None else tuple(names(value, what))
    if len(segments) > MAX_NAMESPACE_SEGMENTS:
        raise ValidationError(f"{what} has more than {MAX_NAMESPACE_SEGMENTS} segments")
    if len(_json.encode(segments)) > MAX_NAME_BYTES:
        raise ValidationError(f"{what} is more than {MAX_NAME_BYTES:,} bytes as a JSON list")
    return segments


def namespace(value: object) -> tuple[str, ...]:
    if segments := prefix(value, "namespace"):
        return segments
    raise ValidationError("namespace must have at least one segment")


def count(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value <= MAX_INTEGER:
        raise ValidationError(f"{what} must be a whole number from 0 to 2**63 - 1")
    return value


def limit(value: object) -> int | None:
    return None if value is None else count(value, "limit")


def seconds(value: object, what: str) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ValidationError(f"{what} must be a number of seconds or a timedelta")
    if not 0 <= number <= MAX_SECONDS or math.isnan(number):
        raise ValidationError(f"{what} must be between 0 seconds and 1,000 years")
    return float(number)


def when(value: object, what: str) -> datetime | None:
    """Return a time with a fixed offset. One with no zone is taken to be in UTC."""
    if value is None:
        return None
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip().upper())
        if isinstance(value, datetime):
            offset = value.utcoffset() or timedelta()
            # By way of UTC, to refuse a time that is out of range there.
            fixed = timezone(offset)
            return value.replace(tzinfo=fixed).astimezone(UTC).astimezone(fixed)
    except (ValueError, OverflowError):
        pass
    else:
        if isinstance(value, date):
            return datetime.combine(value, time(), UTC)
    raise ValidationError(f"{what} must be a datetime or ISO 8601 text, like 2026-03-14T09:30:00Z")


def json_object(value: object, what: str) -> dict[str, Any]:
    """Return a copy, so that the caller's later changes cannot reach a cache."""
    if not isinstance(value, Mapping):
        raise ValidationError(f"{what} must be a dict, not {type(value).__name__}")
    copy: dict[str, Any] = _json.decode(_json.encode_checked(dict(value), what))
    return copy


def metadata(value: object) -> dict[str, Any] | None:
    return None if value is None else json_object(value, "metadata")


def vectors(value: object, what: str, dimensions: int) -> Vectors:
    shape = "a list of numbers" if dimensions == 1 else "a list of equally long lists of numbers"
    try:
        with np.errstate(over="ignore"):
            array = np.array(value, dtype=np.float32)
    except (TypeError, ValueError, OverflowError):
        raise ValidationError(f"{what} must be {shape}") from None
    if array.ndim != dimensions or not array.size:
        raise ValidationError(f"{what} must be {shape}")
    if not np.isfinite(array).all():
        raise ValidationError(f"{what} must hold only finite numbers")
    _json.check_size(array.nbytes, what)
    return array
