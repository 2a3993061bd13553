"""Filters on state values, evaluated in process so that every back end agrees."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from turnkeep import _json
from turnkeep._errors import ValidationError

Predicate: TypeAlias = Callable[[Any], bool]
Filter: TypeAlias = Mapping[str, Any] | Callable[[dict[str, Any]], bool]

_MISSING = object()
_JUNCTIONS = {"$and": all, "$or": any}
_RANGES = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def compile_filter(spec: Filter | None) -> Predicate | None:
    """Return the test that a filter describes, or None if it lets everything through."""
    if spec is None or callable(spec):
        return spec
    if not isinstance(spec, Mapping):
        raise ValidationError(f"filter must be a dict or a function, not {type(spec).__name__}")
    _json.check(dict(spec), "filter")
    return _conditions(spec, is_field=False) if spec else None


def _conditions(spec: Mapping[str, Any], *, is_field: bool) -> Predicate:
    """Return the test of a whole value, or of one field, to which operators can also apply."""
    tests = []
    for key, want in spec.items():
        if key in _JUNCTIONS:
            tests.append(_junction(key, want, is_field))
        elif not key.startswith("$"):
            is_nested = want and isinstance(want, dict)
            test = _conditions(want, is_field=True) if is_nested else _operator("$eq", want)
            tests.append(_field(key, test))
        elif is_field:
            tests.append(_operator(key, want))
        else:
            raise ValidationError(
                f"filter operator {key!r:.40} is unknown outside a field; use $and or $or"
            )
    return lambda value: all(test(value) for test in tests)


def _junction(name: str, specs: Any, is_field: bool) -> Predicate:
    if not (specs and isinstance(specs, list) and all(isinstance(spec, dict) for spec in specs)):
        raise ValidationError(f"filter operator {name} takes a list of one or more dicts")
    tests = [_conditions(spec, is_field=is_field) for spec in specs]
    return lambda value: _JUNCTIONS[name](test(value) for test in tests)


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
            "use $eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, $and or $or"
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
