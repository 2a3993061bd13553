"""The Python types that adapters store, each as a kind's name and simpler parts.

The names, and what each kind's parts are, are a stored format.
"""

import base64
import dataclasses
import io
import ipaddress
import re
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import AnyUrl, BaseModel, HttpUrl

from turnkeep._classes import rebuild
from turnkeep._errors import DataError


class Kind(NamedTuple):
    """How the values of a type are taken apart, and built again."""

    type: Any
    """A base class, a tuple of them, or a function that tests a class."""
    parts: Callable[[Any], Any]
    build: Callable[..., Any] = rebuild
    named: bool = False
    """Whether the name of the value's class is stored, and `build` gets that class first."""

    def includes(self, cls: Any) -> bool:
        is_base = isinstance(self.type, type | tuple)
        return isinstance(cls, type) and (issubclass(cls, self.type) if is_base else self.type(cls))


def _hashable(value: Any) -> Any:
    """Undo a format's turning of tuples into lists."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _hashed(build: Callable[[Any], Any], members: list[Any]) -> Any:
    try:
        if build is dict:
            return {_hashable(key): value for key, value in members}
        return build(map(_hashable, members))
    except TypeError:
        # Its members were stored as plain dicts, which have no hash.
        return members


def _member(cls: type[Enum], value: Any) -> Any:
    with suppress(DataError):
        return rebuild(cls, value)
    return rebuild(cls, _hashable(value))


def _model_fields(model: BaseModel) -> dict[str, Any]:
    """Return what a model dumps, with its JSON form for a field of a type that has no kind."""
    try:
        dumped = model.model_dump(warnings=False)
    except TypeError:
        # A set of models has no Python form, because a dict cannot be in a set.
        dumped = model.model_dump(mode="json", warnings=False)
    if model.__pydantic_root_model__:
        return {"root": dumped}
    if not isinstance(dumped, dict):
        raise TypeError("Its own serializer gives no fields")
    for name in [name for name, value in dumped.items() if not _has_kinds(value)]:
        with suppress(ValueError, KeyError):
            dumped[name] = model.model_dump(mode="json", include={name}, warnings=False)[name]
    return dumped


def _has_kinds(value: Any) -> bool:
    if isinstance(value, dict | list | tuple | set | frozenset | deque):
        return all(map(_has_kinds, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, _SCALARS)


def _model(cls: type[BaseModel], fields: dict[str, Any]) -> Any:
    return rebuild(cls, fields["root"] if cls.__pydantic_root_model__ else fields)


def _datetime_parts(value: datetime) -> list[Any]:
    if isinstance(name := getattr(value.tzinfo, "zone", None), str):
        # A zone of pytz.
        value = value.astimezone(ZoneInfo(name))
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold]


def _datetime(parts: list[Any]) -> Any:
    if parts[0] == "NaT":
        return getattr(sys.modules.get("pandas"), "NaT", None)
    value = datetime.fromisoformat(parts[0]).replace(fold=parts[2])
    # Where the zone is not known, the offset still gives the instant.
    with suppress(KeyError, ValueError):
        return value.replace(tzinfo=ZoneInfo(parts[1])) if parts[1] else value
    return value


def _time_parts(value: time) -> Any:
    if not value.fold and (value.tzinfo is None or type(value.tzinfo) is timezone):
        return value.isoformat()
    return [value.hour, value.minute, value.second, value.microsecond, value.tzinfo, value.fold]


def _time(parts: Any) -> time:
    return time.fromisoformat(parts) if isinstance(parts, str) else time(*parts[:5], fold=parts[5])


def _array_bytes(array: Any) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def _array(data: bytes) -> Any:
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)


def _dataclass_fields(value: Any) -> dict[str, Any]:
    # A field with `init=False` may not have been set yet.
    names = (field.name for field in dataclasses.fields(value))
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_asdict")


_AS_TEXT = [PurePosixPath, PureWindowsPath, HttpUrl] + [
    getattr(ipaddress, f"IPv{version}{name}")
    for name in ("Interface", "Address", "Network")
    for version in (4, 6)
]

# A value is of the first kind that includes its class. Sets are sorted, so that every process
# stores an equal set alike.
KINDS: dict[str, Kind] = {
    "enum": Kind(Enum, lambda v: v.value, _member, named=True),
    "model": Kind(BaseModel, _model_fields, _model, named=True),
    "dataclass": Kind(dataclasses.is_dataclass, _dataclass_fields, named=True),
    "namedtuple": Kind(_is_named_tuple, lambda v: v._asdict(), named=True),
    "integer": Kind(int, hex, partial(int, base=16)),
    "float": Kind(float, lambda v: str(float(v)), float),
    "bytes": Kind(bytes, lambda v: base64.b64encode(v).decode(), base64.b64decode),
    "bytearray": Kind(bytearray, bytes, bytearray),
    "pairs": Kind(dict, lambda v: [*map(list, v.items())], partial(_hashed, dict)),
    "tuple": Kind(tuple, list, tuple),
    "set": Kind(set, partial(sorted, key=repr), partial(_hashed, set)),
    "frozenset": Kind(frozenset, partial(sorted, key=repr), partial(_hashed, frozenset)),
    "deque": Kind(deque, lambda v: [list(v), v.maxlen], lambda p: deque(*p)),
    "datetime": Kind(datetime, _datetime_parts, _datetime),
    "date": Kind(date, date.isoformat, date.fromisoformat),
    "time": Kind(time, _time_parts, _time),
    "timedelta": Kind(
        timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda p: timedelta(*p)
    ),
    "timezone": Kind(timezone, lambda v: list(v.__getinitargs__()), lambda p: timezone(*p)),
    "zone": Kind(ZoneInfo, lambda v: v.key, ZoneInfo),
    "uuid": Kind(UUID, str, UUID),
    "decimal": Kind(Decimal, str, Decimal),
    "pattern": Kind(re.Pattern, lambda v: [v.pattern, v.flags], lambda p: re.compile(*p)),
    "array": Kind(np.ndarray, _array_bytes, _array),
    "scalar": Kind(np.generic, _array_bytes, lambda p: _array(p)[()]),
    "path": Kind(Path, str, Path),
    **{cls.__name__: Kind(cls, str, cls) for cls in _AS_TEXT},
    "url": Kind(AnyUrl, str, AnyUrl),
}
_SCALARS = (str, Enum, *(kind.type for kind in KINDS.values() if not kind.named))
