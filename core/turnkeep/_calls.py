"""Gives each call to a store its span and its timeout."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from turnkeep import _telemetry
from turnkeep._async import async_twin
from turnkeep._timeout import one_call

C = TypeVar("C", bound=type)


def store_calls(cls: C) -> C:
    """Wrap the methods of a class that do I/O, which are those that have an async twin."""
    for name, method in list(vars(cls).items()):
        if f"a{name}" in vars(cls):
            call = _as_call(method, f"{cls.__name__.lower()}.{name}")
            setattr(cls, name, call)
            setattr(cls, f"a{name}", async_twin(call))
    return cls


def _as_call(method: Callable[..., Any], operation: str) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        with _telemetry.span(operation), one_call():
            return method(*args, **kwargs)

    return call
