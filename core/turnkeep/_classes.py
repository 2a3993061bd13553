"""How an adapter gets a user's object back from stored data, without importing anything."""

import dataclasses
import sys
from enum import Enum
from typing import Any

from pydantic import BaseModel

from turnkeep._errors import DataError


def imported_class(module: str, qualname: str) -> type | None:
    """Return the class of this name if it is already imported, and else None."""
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        # Not getattr, which lets a module import on demand.
        found = getattr(found, "__dict__", {}).get(name)
    return found if isinstance(found, type) else None


def rebuild(cls: type, parts: Any) -> Any:
    """Return an enum, Pydantic model, dataclass or named tuple from its plain parts.

    The parts are an enum's value, a model's dump, a dataclass's fields by name, or a named tuple's
    members. Any other class is never called. That, and parts that no longer fit, raise `DataError`.
    """
    try:
        if issubclass(cls, Enum):
            return cls(parts)
        if issubclass(cls, BaseModel):
            return _model(cls, parts)
        if dataclasses.is_dataclass(cls):
            return _dataclass(cls, parts)
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return cls(*parts)
        cause = "not an enum, model, dataclass or named tuple"
    except Exception as error:
        # Only the type: the error's text may quote the stored values.
        cause = type(error).__name__
    name = f"{cls.__module__}.{cls.__qualname__}"
    raise DataError(f"A stored {name!r} could not be rebuilt ({cause}).")


def _model(cls: type[BaseModel], dump: Any) -> BaseModel:
    try:
        return cls.model_validate(dump, by_name=True)
    except (ValueError, TypeError):
        # A model may have been saved in a state that it would not accept as input.
        return cls.model_construct(**({"root": dump} if cls.__pydantic_root_model__ else dump))


def _dataclass(cls: Any, fields: dict[str, Any]) -> Any:
    # Not the constructor, which may take other arguments or change the fields a second time.
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in fields:
            stored = fields[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            stored = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            stored = field.default
        else:
            raise KeyError(field.name)
        object.__setattr__(value, field.name, stored)
    return value
