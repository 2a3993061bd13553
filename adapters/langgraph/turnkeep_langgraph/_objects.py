"""Objects as a kind, a class and plain parts, and back again without importing anything.

The names of the kinds, and what each one's parts are, are a stored format.
"""

import dataclasses
import io
import ipaddress
import re
from collections import deque
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from weakref import WeakValueDictionary
from zoneinfo import ZoneInfo

import numpy as np
from langchain_core.messages import BaseMessage
from langgraph.types import Send
from pydantic import BaseModel

import turnkeep
from turnkeep import DataError, imported_class
from turnkeep_langgraph._compat import SAFE_TYPES, DeltaSnapshot, TranscriptRef

_LOCAL = "<locals>."
_local_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


class _Builtin(NamedTuple):
    """A type that is always safe to rebuild."""

    type: type
    parts: Callable[[Any], Any]
    build: Callable[[Any], Any]


class _Family(NamedTuple):
    """A kind of the user's classes."""

    includes: Callable[[type], bool]
    parts: Callable[[Any], Any]
    build: Callable[[Any, Any], Any]


def hashable(value: Any) -> Any:
    """Undo the turning of tuples into lists, for a key or a member of a set."""
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def _datetime_parts(value: datetime) -> list[Any]:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold]


def _datetime(parts: list[Any]) -> datetime:
    value = datetime.fromisoformat(parts[0]).replace(fold=parts[2])
    return value.replace(tzinfo=ZoneInfo(parts[1])) if parts[1] else value


def _array_bytes(array: Any) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def _array(data: bytes) -> Any:
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)


# A subclass comes before its base.
_BUILTINS = {
    "send": _Builtin(
        Send, lambda v: [v.node, v.arg, v.timeout], lambda p: Send(p[0], p[1], timeout=p[2])
    ),
    "snapshot": _Builtin(DeltaSnapshot, lambda v: v.value, DeltaSnapshot),
    "transcript": _Builtin(TranscriptRef, list, lambda p: TranscriptRef(*p)),
    "set": _Builtin(set, list, lambda p: set(map(hashable, p))),
    "frozenset": _Builtin(frozenset, list, lambda p: frozenset(map(hashable, p))),
    "deque": _Builtin(deque, lambda v: [list(v), v.maxlen], lambda p: deque(*p)),
    "bytearray": _Builtin(bytearray, bytes, bytearray),
    "datetime": _Builtin(datetime, _datetime_parts, _datetime),
    "date": _Builtin(date, date.isoformat, date.fromisoformat),
    "time": _Builtin(
        time,
        lambda v: [v.hour, v.minute, v.second, v.microsecond, v.tzinfo, v.fold],
        lambda p: time(*p[:5], fold=p[5]),
    ),
    "timedelta": _Builtin(
        timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda p: timedelta(*p)
    ),
    "timezone": _Builtin(timezone, lambda v: v.__getinitargs__(), lambda p: timezone(*p)),
    "zone": _Builtin(ZoneInfo, lambda v: v.key, ZoneInfo),
    "uuid": _Builtin(UUID, lambda v: v.hex, UUID),
    "decimal": _Builtin(Decimal, str, Decimal),
    "pattern": _Builtin(re.Pattern, lambda v: [v.pattern, v.flags], lambda p: re.compile(*p)),
    "array": _Builtin(np.ndarray, _array_bytes, _array),
    "scalar": _Builtin(np.generic, _array_bytes, lambda p: _array(p)[()]),
} | {
    cls.__name__: _Builtin(cls, str, cls)
    for cls in (
        Path,
        PurePosixPath,
        PureWindowsPath,
        ipaddress.IPv4Interface,
        ipaddress.IPv6Interface,
        ipaddress.IPv4Address,
        ipaddress.IPv6Address,
        ipaddress.IPv4Network,
        ipaddress.IPv6Network,
    )
}


def holds_message(value: Any, is_message: Callable[[Any], bool]) -> bool:
    if value is None or type(value) in (str, int, float, bool):
        return False
    if is_message(value):
        return True
    if isinstance(value, dict):
        value = value.values()
    elif isinstance(value, BaseModel):
        value = vars(value).values()
    elif isinstance(value, Send):
        value = [value.arg]
    elif dataclasses.is_dataclass(type(value)):
        value = _dataclass_fields(value).values()
    elif not isinstance(value, list | tuple | deque):
        return False
    return any(holds_message(child, is_message) for child in value)


def model_fields(model: BaseModel) -> Any:
    """Dump a model, but leave the messages in it whole, so that each is stored once."""
    kept = {
        name: value
        for name, value in model
        if holds_message(value, lambda child: isinstance(child, BaseMessage))
        and not getattr(type(model).model_fields.get(name), "exclude", False)
    }
    if type(model).__pydantic_root_model__:
        return kept["root"] if kept else model.model_dump()
    return model.model_dump(exclude=set(kept)) | kept if kept else model.model_dump()


def _dataclass_fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _dataclass(cls: Any, fields: dict[str, Any]) -> Any:
    later = {field.name for field in dataclasses.fields(cls) if not field.init} & fields.keys()
    try:
        value = cls(**{name: field for name, field in fields.items() if name not in later})
    except TypeError:
        # Its constructor takes something other than its fields.
        if fields.keys() != {field.name for field in dataclasses.fields(cls)}:
            raise
        return turnkeep.rebuild(cls, fields)
    for name in later:
        object.__setattr__(value, name, fields[name])
    return value


def _has(method: str) -> Callable[[type], bool]:
    return lambda cls: callable(getattr(cls, method, None))


def _from_keywords(cls: Any, fields: dict[str, Any]) -> Any:
    return cls(**fields)


def _member(cls: type[Enum], value: Any) -> Any:
    try:
        return turnkeep.rebuild(cls, value)
    except DataError:
        return turnkeep.rebuild(cls, hashable(value))


# In the order in which LangGraph's serializer tries them.
_FAMILIES = {
    "enum": _Family(lambda c: issubclass(c, Enum), lambda v: v.value, _member),
    "model": _Family(lambda c: issubclass(c, BaseModel), model_fields, turnkeep.rebuild),
    "model_dump": _Family(_has("model_dump"), lambda v: v.model_dump(), _from_keywords),
    "secret": _Family(_has("get_secret_value"), lambda v: v.get_secret_value(), lambda c, p: c(p)),
    "dict": _Family(_has("dict"), lambda v: v.dict(), _from_keywords),
    "namedtuple": _Family(_has("_asdict"), lambda v: v._asdict(), _from_keywords),
    "dataclass": _Family(dataclasses.is_dataclass, _dataclass_fields, _dataclass),
}


def take_apart(value: Any) -> tuple[str, str | None, Any] | None:
    """Return an object's kind, class name and parts, or None if it is of no known kind."""
    cls: type = type(value)
    if (kind := _kind_of(cls)) is None:
        return None
    if kind in _BUILTINS:
        return kind, None, _BUILTINS[kind].parts(value)
    return kind, name_of(cls), _FAMILIES[kind].parts(value)


@lru_cache(256)
def _kind_of(cls: type) -> str | None:
    if not issubclass(cls, Enum):
        for kind, builtin in _BUILTINS.items():
            if issubclass(cls, builtin.type):
                return kind
    return next((kind for kind, family in _FAMILIES.items() if family.includes(cls)), None)


def rebuild(kind: str, name: str | None, parts: Any, allowed: Collection[Any] | None) -> Any:
    """Undo `take_apart`. Raise `DataError` for a class that is not imported or not allowed."""
    try:
        if name is None:
            return _BUILTINS[kind].build(parts)
        family = _FAMILIES[kind]
        if not family.includes(cls := class_named(name, allowed)):
            raise DataError(f"A checkpoint holds a {name!r}, which is no longer of kind {kind!r}.")
        return family.build(cls, parts)
    except DataError:
        raise
    except Exception as error:
        # Its text may quote the stored values.
        cause = type(error).__name__
        raise DataError(f"A stored {name or kind!r} could not be rebuilt ({cause}).") from None


def name_of(cls: type) -> str:
    if imported_class(cls.__module__, cls.__qualname__) is cls:
        return f"{cls.__module__}:{cls.__qualname__}"
    name = f"{cls.__module__}:{_LOCAL}{cls.__qualname__}"
    _local_classes[name] = cls
    return name


def class_named(name: str, allowed: Collection[Any] | None) -> type:
    module, _, path = name.partition(":")
    if path.startswith(_LOCAL):
        qualname = path.removeprefix(_LOCAL)
        if cls := _local_classes.get(name) or _search(module, qualname):
            _local_classes[name] = cls
        else:
            # A generic model that this process has yet to use with these arguments.
            cls = imported_class(module, qualname.partition("[")[0]) if "[" in qualname else None
    else:
        cls = imported_class(module, path)
    if cls is None:
        raise DataError(
            f"A checkpoint holds a {name!r}, which is not an imported class. Loading imports "
            "nothing, so import it first."
        )
    key = module, cls.__name__
    if allowed is not None and key not in allowed and key not in SAFE_TYPES:
        raise DataError(f"A checkpoint holds a {name!r}, which LangGraph's allowlist leaves out.")
    return cls


def _search(module: str, qualname: str) -> type | None:
    """Find a class that was made in a function, the newest if there are several."""
    found, seen, stack = None, set(), [object]
    while stack:
        for cls in type.__subclasses__(stack.pop()):
            if id(cls) not in seen:
                seen.add(id(cls))
                stack.append(cls)
                if cls.__qualname__ == qualname and cls.__module__ == module:
                    found = cls
    return found
