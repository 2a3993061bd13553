"""A tool's arguments as a key, and its result as a record that comes back the same."""

import dataclasses
import hashlib
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel, TypeAdapter

from turnkeep import _json
from turnkeep._errors import ValidationError

MAX_BYTES = 16 * 2**20

_PRINTABLE = (date, time, timedelta, Decimal, UUID, PurePath, AnyUrl, bytes, Enum)


def digest(value: Any) -> str:
    """Return a name for a value and its types, whatever the order of its dicts and sets."""
    return hashlib.sha256(_json.encode(_canonical(value, 0))).hexdigest()[:32]


def _canonical(value: Any, depth: int) -> Any:
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if depth >= _json.MAX_DEPTH:
        raise ValidationError(f"A value is nested more than {_json.MAX_DEPTH} levels deep")
    inner: Any
    if isinstance(value, _PRINTABLE):
        # A named zone is more than its offset.
        inner = [str(value), getattr(getattr(value, "tzinfo", None), "key", None)]
    elif isinstance(value, list | tuple):
        inner = [_canonical(item, depth + 1) for item in value]
    elif isinstance(value, set | frozenset):
        inner = sorted((_canonical(item, depth + 1) for item in value), key=_json.text)
    elif isinstance(value, Mapping):
        pairs = ([_canonical(x, depth + 1) for x in pair] for pair in value.items())
        inner = sorted(pairs, key=lambda pair: _json.text(pair[0]))
    elif isinstance(value, BaseModel):
        inner = _canonical(dict(value) | (value.__pydantic_private__ or {}), depth + 1)
    elif dataclasses.is_dataclass(kind):
        inner = [_canonical(getattr(value, f.name), depth + 1) for f in dataclasses.fields(kind)]
    else:
        raise ValidationError(f"A value of type {kind.__name__} cannot be cached")
    return [f"{kind.__module__}.{kind.__qualname__}", inner]


def encode(result: Any, adapter: TypeAdapter[Any] | None) -> bytes:
    """Return the record of a result, or raise `ValidationError` if it would come back changed."""
    # This comes first because it refuses an iterator, which serialising would use up.
    expected = digest(result)
    for typed in (False, True) if adapter else (False,):
        try:
            if adapter and typed:
                text = adapter.dump_json(result, round_trip=True, by_alias=True, warnings=False)
                record = b"t" + text
            else:
                record = b"j" + _json.encode_checked(result, "result")
            same = digest(decode(record, adapter)) == expected
        except (ValueError, TypeError):
            continue
        if len(record) > MAX_BYTES:
            raise ValidationError(f"The result is more than {MAX_BYTES:,} bytes")
        if same:
            return record
    raise ValidationError(
        f"A result of type {type(result).__name__} would not come back the same from JSON"
    )


def decode(record: bytes, adapter: TypeAdapter[Any] | None) -> Any:
    """Raise `ValueError` for the record of a type that `adapter` does not describe."""
    if record[:1] == b"j":
        return _json.decode(record[1:])
    if adapter is None:
        raise ValueError("the result's type is not known")
    return adapter.validate_json(record[1:])
