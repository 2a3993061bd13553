"""Python values as JSON, and back again without importing anything.

What JSON cannot hold becomes `{"$": kind, "v": parts}`. The kinds are a stored format.
"""

import base64
import dataclasses
import logging
import math
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from turnkeep import DataError, ValidationError, imported_class, rebuild

logger = logging.getLogger("turnkeep")

MAX_DEPTH = 200
_TAG = "$"

Steps = tuple[Any, ...]


class _Kind(NamedTuple):
    includes: Callable[[type], bool]
    parts: Callable[[Any], Any]
    build: Callable[..., Any] = rebuild


def _is(base: type) -> Callable[[type], bool]:
    return lambda cls: issubclass(cls, base)


def _datetime_parts(value: datetime) -> list[Any]:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold]


def _datetime(parts: list[Any]) -> datetime:
    value = datetime.fromisoformat(parts[0]).replace(fold=parts[2])
    return value.replace(tzinfo=ZoneInfo(parts[1])) if parts[1] else value


def _members(values: Any) -> list[Any]:
    # Sorted, so that an equal set is stored alike by every process.
    return sorted(values, key=repr)


def _hashed(build: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    def build_or_list(parts: list[Any]) -> Any:
        try:
            return build(parts)
        except TypeError:
            # Its members were kept as plain dicts, so it is a list, as in CrewAI's own store.
            return parts

    return build_or_list


def _dataclass_fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _model(cls: type[BaseModel], fields: dict[str, Any]) -> Any:
    return rebuild(cls, fields["root"] if cls.__pydantic_root_model__ else fields)


def model_fields(model: BaseModel) -> dict[str, Any]:
    """Return what a model dumps, with its JSON form for a field of a type that is not kept."""
    try:
        dumped = model.model_dump(warnings=False)
    except TypeError:
        # A set of models has no Python form, because a dict cannot be in a set.
        dumped = model.model_dump(mode="json", warnings=False)
    if model.__pydantic_root_model__:
        return {"root": dumped}
    for name, value in dumped.items():
        if _has_foreign(value, 0):
            try:
                dumped[name] = model.model_dump(mode="json", include={name}, warnings=False)[name]
            except (ValueError, KeyError):
                continue
    return dumped


# A subclass comes before its base.
_BUILTINS = {
    "float": _Kind(_is(float), lambda v: str(float(v)), float),
    "pairs": _Kind(_is(dict), lambda v: [list(pair) for pair in v.items()], _hashed(dict)),
    "tuple": _Kind(_is(tuple), list, tuple),
    "set": _Kind(_is(set), _members, _hashed(set)),
    "frozenset": _Kind(_is(frozenset), _members, _hashed(frozenset)),
    "deque": _Kind(_is(deque), lambda v: [list(v), v.maxlen], lambda p: deque(*p)),
    "bytes": _Kind(_is(bytes), lambda v: base64.b64encode(v).decode(), base64.b64decode),
    "datetime": _Kind(_is(datetime), _datetime_parts, _datetime),
    "date": _Kind(_is(date), date.isoformat, date.fromisoformat),
    "time": _Kind(_is(time), time.isoformat, time.fromisoformat),
    "timedelta": _Kind(
        _is(timedelta), lambda v: [v.days, v.seconds, v.microseconds], lambda p: timedelta(*p)
    ),
    "uuid": _Kind(_is(UUID), str, UUID),
    "decimal": _Kind(_is(Decimal), str, Decimal),
    "path": _Kind(_is(Path), str, Path),
}
_CLASSES = {
    "enum": _Kind(_is(Enum), lambda v: v.value),
    "model": _Kind(_is(BaseModel), model_fields, _model),
    "dataclass": _Kind(dataclasses.is_dataclass, _dataclass_fields),
    "namedtuple": _Kind(lambda cls: issubclass(cls, tuple) and hasattr(cls, "_fields"), tuple),
}


def _has_foreign(value: Any, depth: int) -> bool:
    if value is None or isinstance(value, str | int | Enum):
        return False
    if depth > MAX_DEPTH:
        return True
    if isinstance(value, dict | list | tuple | set | frozenset | deque):
        children = value.values() if isinstance(value, dict) else value
        return any(_has_foreign(child, depth + 1) for child in children)
    return not any(kind.includes(type(value)) for kind in _BUILTINS.values())


def encode(value: Any, name: str, *, classes: bool = True) -> Any:
    """Return `value` as JSON. Without `classes`, an instance of the user's is only its parts.

    Any other object becomes text, as it does in CrewAI's own store, and a warning names it.
    """

    def lower(value: Any, steps: Steps) -> Any:
        cls = type(value)
        if value is None or cls in (str, int, bool) or (cls is float and math.isfinite(value)):
            return value
        if len(steps) > MAX_DEPTH:
            raise ValidationError(
                f"{_path(name, steps)} is nested more than {MAX_DEPTH} levels deep, "
                "or contains itself"
            )
        if isinstance(value, list):
            return [lower(child, (*steps, i)) for i, child in enumerate(value)]
        if isinstance(value, dict) and _TAG not in value and all(type(k) is str for k in value):
            return {key: lower(child, (*steps, key)) for key, child in value.items()}
        for tag, kind in _CLASSES.items():
            if kind.includes(cls):
                parts = lower(kind.parts(value), (*steps, ...))
                if classes and imported_class(cls.__module__, cls.__qualname__) is cls:
                    return {_TAG: tag, "v": parts, "class": [cls.__module__, cls.__qualname__]}
                return parts
        for tag, kind in _BUILTINS.items():
            if kind.includes(cls):
                return {_TAG: tag, "v": lower(kind.parts(value), (*steps, ...))}
        if isinstance(value, str | int):
            return str.__str__(value) if isinstance(value, str) else int(value)
        logger.warning(
            "%s is of type %s, which is not rebuilt: it will come back as text.",
            _path(name, steps[:1]) + "[...]" * (len(steps) > 1),
            cls.__name__,
        )
        return _as_text(value)

    return lower(value, ())


def _as_text(value: Any) -> Any:
    # Pydantic would use an iterator up.
    if not hasattr(value, "__next__"):
        try:
            if isinstance(text := to_jsonable_python(value), str):
                return text
        except ValueError:
            pass
    return str(value)


def _path(name: str, steps: Steps) -> str:
    return name + "".join(f"[{step!r:.60}]" for step in steps[:20] if step is not ...)


def decode(value: Any) -> Any:
    """Undo `encode`. Raise `DataError` for a class that is not imported, or no longer fits."""
    if isinstance(value, list):
        return [decode(child) for child in value]
    if not isinstance(value, dict):
        return value
    if _TAG not in value:
        return {key: decode(child) for key, child in value.items()}
    name = ".".join(value["class"]) if "class" in value else value[_TAG]
    try:
        if "class" not in value:
            return _BUILTINS[value[_TAG]].build(decode(value["v"]))
        kind, cls = _CLASSES[value[_TAG]], imported_class(*value["class"])
        if cls is None or not kind.includes(cls):
            raise DataError(
                f"The stored state holds a {name!r}, which is not an imported {value[_TAG]}. "
                "Loading imports nothing, so import it first."
            )
        return kind.build(cls, decode(value["v"]))
    except DataError:
        raise
    except Exception as error:
        # Only the type: the error's text may quote the stored values.
        cause = type(error).__name__
        raise DataError(f"A stored {name!r} could not be rebuilt ({cause}).") from None


def is_plain_dict(encoded: Any) -> bool:
    """Whether an encoded value is a dict that stands for itself."""
    return isinstance(encoded, dict) and _TAG not in encoded
