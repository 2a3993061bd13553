"""Copies of cached messages, several times faster than parsing or `deepcopy`."""

from copy import deepcopy
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from pydantic_ai import messages
from pydantic_ai.usage import RequestUsage

_IMMUTABLE = frozenset({type(None), str, bool, int, float, bytes, datetime, timedelta, Decimal})
# These keep all their state in `__dict__`.
_PLAIN = frozenset(
    {
        messages.ModelRequest,
        messages.ModelResponse,
        messages.SystemPromptPart,
        messages.TextPart,
        messages.ThinkingPart,
        messages.ToolCallPart,
        messages.ToolReturnPart,
        messages.UserPromptPart,
        RequestUsage,
    }
)


def copy_message(message: messages.ModelMessage) -> messages.ModelMessage:
    """Return an equal message that shares nothing changeable with this one."""
    try:
        copy: messages.ModelMessage = _copy(message)
    except TypeError:
        return deepcopy(message)
    return copy


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind is list:
        return [item if type(item) in _IMMUTABLE else _copy(item) for item in value]
    if kind is dict:
        result = value.copy()
        for key, item in value.items():
            if type(item) not in _IMMUTABLE:
                result[key] = _copy(item)
        return result
    if kind not in _PLAIN:
        raise TypeError(kind)
    result = object.__new__(kind)
    # An object that is given a whole `__dict__` is slower to read, and a run reads each many times.
    for name, item in value.__dict__.items():
        setattr(result, name, item if type(item) in _IMMUTABLE else _copy(item))
    return result
