"""Deep copies of a decoded message, several times as fast as `deepcopy` or decoding it again.

Each run needs its own copy of every message, and most of a message's fields are immutable. So it is
walked once, and a copy then visits only what can be changed in place.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel

T = TypeVar("T")

_MUTABLE = BaseModel, dict, list, set
_new = object.__new__
# The setters of a model's slots, as `BaseModel.__copy__` fills them.
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def copier(value: T) -> Callable[[], T]:
    """Return a function that deep-copies `value`: JSON, or a Pydantic model validated from JSON.

    `value` is a dict, a list or a model, and must never change afterwards.
    """
    container: Any = vars(value) if isinstance(value, BaseModel) else value
    items = container.items() if isinstance(container, dict) else enumerate(container)
    children = [(key, copier(child)) for key, child in items if isinstance(child, _MUTABLE)]

    def copy_container() -> Any:
        copy = container.copy()
        for key, child in children:
            copy[key] = child()
        return copy

    if not isinstance(value, BaseModel):
        return copy_container if children else container.copy
    if value.model_extra is not None or value.__pydantic_private__ is not None:
        return partial(deepcopy, value)
    cls, given = type(value), value.model_fields_set

    def copy_model() -> Any:
        # Not `copy_container`: one more call for each model slows a long session's read.
        fields = container.copy()
        for key, child in children:
            fields[key] = child()
        copy = _new(cls)
        _set_fields(copy, fields)
        _set_given(copy, given.copy())
        _set_extra(copy, None)
        _set_private(copy, None)
        return copy

    return copy_model
