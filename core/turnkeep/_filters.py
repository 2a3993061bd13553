"""Filters on state values, evaluated in process so that every back end agrees."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from turnkeep import _json
from turnkeep._errors import ValidationError

Predicate: TypeAlias = Callable[[Any], bool]
Filter: TypeAlias = Mapping[str, Any] | Callable[[dict[str, Any]], bool]

_MISSING = object()
_RANGES = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def compile_filter(spec: Filter | None) -> Predicate | None:
    """Return the test that a filter describes, or None if it lets everything through."""
    if spec is None or callable(spec):
        return spec
    if not isinstance(spec, Mapping):
        raise ValidationError(f"filter must be a dict or a function, not {type(spec).__name__}")
    _json.check(dict(spec), "filter")
    return _all([_field(key, _condition(want)) for key, want in spec.items()]) if spec else None


def _condition(want: Any) -> Predicate:
    if not isinstance(want, dict) or not want:
        return lambda value: _equal(value, want)
    return _all(
        [
            _operator(key, operand) if key.startswith("$") else _field(key, _condition(operand))
            for key, operand in want.items()
        ]
    )


def _all(tests: list[Predicate]) -> Predicate:
    return lambda value: all(test(value) for test in tests)


def _field(key: str, test: Predicate) -> Predicate:
    steps = key.split(".")

    def field_test(value: Any) -> bool:
        if isinstance(value, dict) and key in value:
            return test(value[key])
        for step in steps:
            value = value.get(step, _MISSING) if isinstance(value, dict) else _MISSING
        return test(value)

    return field_test


def _operator(name: str, operand: Any) -> Predicate:
    if name in ("$eq", "$ne"):
        return lambda value: _equal(value, operand) == (name == "$eq")
    if name in ("$in", "$nin"):
        if not isinstance(operand, list):
            raise ValidationError(f"filter operator {name} takes a list")
        return lambda value: any(_equal(value, one) for one in operand) == (name == "$in")
    if name not in _RANGES:
        raise ValidationError(
            f"filter operator {name!r:.40} is unknown; "
            "use $eq, $ne, $gt, $gte, $lt, $lte, $in or $nin"
        )
    kind, compare = _kind(operand), _RANGES[name]
    if kind not in (float, str):
        raise ValidationError(f"filter operator {name} takes a number or a string")
    return lambda value: _kind(value) is kind and compare(value, operand)


def _kind(value: Any) -> type:
    """Return the JSON type: integers and floats are one, and booleans are not numbers."""
    if isinstance(value, bool):
        return bool
    if isinstance(value, int | float):
        return float
    return str if isinstance(value, str) else type(value)


def _equal(value: Any, want: Any) -> bool:
    if value is _MISSING:
        return want is None
    if isinstance(value, list) and isinstance(want, list):
        return len(value) == len(want) and all(map(_equal, value, want))
    if isinstance(value, dict) and isinstance(want, dict):
        return value.keys() == want.keys() and all(_equal(value[k], want[k]) for k in want)
    return _kind(value) is _kind(want) and bool(value == want)
