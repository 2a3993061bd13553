"""How an adapter gets a user's object back from stored data, without importing anything."""

import dataclasses
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from weakref import WeakValueDictionary

from pydantic import BaseModel, TypeAdapter

from turnkeep._errors import DataError

LOCAL = "<locals>."
"""Marks the name of a class that its module does not hold, such as one made in a function."""

_FORMS: dict[str, Any] = {":Any": Any, ":Union": Union, ":None": NoneType, ":...": ...}
_local_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
_type_adapter: Callable[[Any], TypeAdapter[Any]] = lru_cache(256)(TypeAdapter)


def imported_class(module: str, qualname: str) -> type | None:
    """Return the class of this name if it is already imported, and else None."""
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        # Not getattr, which lets a module import on demand.
        found = getattr(found, "__dict__", {}).get(name)
    return found if isinstance(found, type) else None


def class_name(cls: Any) -> str:
    """Return `module:qualname`, and for a generic model `::` and its arguments' names as JSON."""
    generic = getattr(cls, "__pydantic_generic_metadata__", {})
    origin = generic.get("origin") or get_origin(cls) or (NoneType if cls is None else cls)
    args = generic.get("args") or get_args(cls)
    if origin is Annotated:
        return class_name(args[0])
    if origin is Literal and {*map(type, args)} <= {str, int, bool}:
        return f":Literal::{json.dumps(args)}"
    origin = Union if origin is UnionType else origin
    if not (name := next((name for name, form in _FORMS.items() if form is origin), "")):
        if not isinstance(origin, type):
            return ":Any"
        name = f"{origin.__module__}:{origin.__qualname__}"
        if imported_class(origin.__module__, origin.__qualname__) is not origin:
            _local_classes[name := name.replace(":", f":{LOCAL}", 1)] = origin
    return f"{name}::{json.dumps([*map(class_name, args)])}" if args else name


def class_named(name: str, check: Callable[[Any], None] = lambda cls: None) -> Any:
    """Undo `class_name`, calling `check` with the class and with each of its arguments."""
    name, _, listed = name.partition("::")
    if name == ":Literal":
        return Literal[tuple(json.loads(listed))]
    cls: Any = _FORMS.get(name) or _find(name)
    if cls is None:
        raise DataError(
            f"A stored value is a {name.replace(LOCAL, '', 1)!r}, which is not an imported class. "
            "Loading imports nothing, so import it first. If it was moved or renamed, keep the old "
            "name in the old module as an alias, as in `Old = New`."
        )
    if listed:
        cls = cls[tuple(class_named(arg, check) for arg in json.loads(listed))]
    check(cls)
    return cls


def _find(name: str) -> Any:
    module, _, path = name.partition(":")
    qualname = path.removeprefix(LOCAL)
    cls: Any = _local_classes.get(name) or imported_class(module, qualname)
    if cls is None and path != qualname:
        for cls_of_name in _subclasses_named(object, qualname):
            if cls_of_name.__module__ == module:
                cls = _local_classes[name] = cls_of_name
    if cls is None and qualname.endswith("]"):
        # Format 1, and LlamaIndex's contexts, have only the name that Pydantic shows: `Page[Row]`.
        origin, _, shown = qualname[:-1].partition("[")
        args = [
            [own] if (own := imported_class(module, arg)) else _subclasses_named(BaseModel, arg)
            for arg in shown.split(", ")
        ]
        cls = imported_class(module, origin)
        with suppress(TypeError):
            cls = cls[tuple(found[0] if len(found) == 1 else Any for found in args)]
    return cls


def _subclasses_named(base: type, qualname: str) -> list[type]:
    classes, seen = [base], {id(base)}
    for cls in classes:
        children: list[type] = type.__subclasses__(cls)
        classes += [child for child in children if id(child) not in seen]
        seen.update(map(id, children))
    return [cls for cls in classes if cls.__qualname__ == qualname]


def rebuild(cls: type, parts: Any) -> Any:
    """Return an enum, Pydantic model, dataclass or named tuple from its plain parts.

    The parts are an enum's value, a model's dump, or the fields of the others by name. A field that
    the class has lost is dropped, and one that it has gained gets its default. Any other class is
    never called. That, and parts that no longer fit, raise `DataError`.
    """
    cause = "not an enum, model, dataclass or named tuple"
    try:
        if issubclass(cls, Enum):
            return cls(parts)
        if issubclass(cls, BaseModel):
            return _model(cls, parts)
        if dataclasses.is_dataclass(cls):
            return _dataclass(cls, parts)
        if issubclass(cls, tuple) and (names := getattr(cls, "_fields", None)) is not None:
            if not isinstance(parts, dict):
                return cls(*parts)
            known = getattr(cls, "_field_defaults", {}) | parts
            return tuple.__new__(cls, [_field(known, name) for name in names])
    except Exception as error:
        # Another error's text may quote the stored values.
        cause = str(error) if type(error) is _NewFieldError else type(error).__name__
    name = f"{cls.__module__}.{cls.__qualname__}"
    raise DataError(f"A stored {name!r} could not be rebuilt ({cause}).")


class _NewFieldError(Exception):
    pass


def _field(known: dict[str, Any], name: str) -> Any:
    if name not in known:
        raise _NewFieldError(f"it was stored without {name!r}; give that field a default")
    return known[name]


def _dataclass(cls: Any, fields: dict[str, Any]) -> Any:
    # Not the constructor, which may take other arguments or change the fields a second time.
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name not in fields and field.default_factory is not dataclasses.MISSING:
            stored = field.default_factory()
        elif field.name not in fields and field.default is not dataclasses.MISSING:
            stored = field.default
        else:
            stored = _field(fields, field.name)
        object.__setattr__(value, field.name, stored)
    return value


def _model(cls: type[BaseModel], dump: Any) -> BaseModel:
    with suppress(Exception):
        return cls.model_validate(dump, by_name=True)
    # The class has changed, or the model was saved in a state that it does not accept as input.
    model = cls.model_construct(**({"root": dump} if cls.__pydantic_root_model__ else dump))
    for name in cls.model_fields.keys() & vars(model):
        vars(model)[name] = _as_type(cls.model_fields[name].annotation, vars(model)[name])
    return model


def _as_type(hint: Any, value: Any) -> Any:
    """Return a field of a model that failed validation, with the models inside it rebuilt."""
    if not isinstance(value, dict | list):
        return value
    if BaseModel in getattr(hint, "__mro__", ()) and isinstance(value, dict):
        return _model(hint, value)
    with suppress(Exception):
        return _type_adapter(hint).validate_python(value, by_name=True)
    args = [arg for arg in get_args(hint) if arg not in (NoneType, ...)] or [Any]
    if get_origin(hint) in (Union, UnionType):
        return _as_type(args[0], value) if len(args) == 1 else value
    if isinstance(value, list):
        return [_as_type(args[0], item) for item in value]
    return {key: _as_type(args[-1], item) for key, item in value.items()}
