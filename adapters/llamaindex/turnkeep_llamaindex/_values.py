"""Blocks and the values inside a message, as JSON that brings them back equal.

What JSON lacks is `{"$": [kind, ...]}`. Nothing is imported or validated on the way back, so a
block whose file has gone still loads, and a model whose class is not loaded comes back as the
dict that LlamaIndex's own stores would give.
"""

import base64
import dataclasses
import json
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from io import IOBase
from pathlib import Path
from typing import Any, get_args
from uuid import UUID

from llama_index.core.base.llms.types import ContentBlock
from pydantic import AnyUrl, BaseModel
from pydantic_core import to_jsonable_python

from turnkeep import DataError, ValidationError, imported_class, rebuild

TAG = "$"

_MAX_DEPTH = 255
# Below this level a value is kept as JSON text, to stay within a payload's limit on nesting.
_FOLD_DEPTH = 20

_BLOCKS: dict[str, type[BaseModel]] = {
    block.model_fields["block_type"].default: block for block in get_args(get_args(ContentBlock)[0])
}
_BLOCK_TYPES = tuple(_BLOCKS.values())
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# A datetime is also a date, so it comes first.
_TEXTS: dict[str, tuple[type, Callable[[str], Any]]] = {
    "float": (float, float),
    "datetime": (datetime, datetime.fromisoformat),
    "date": (date, date.fromisoformat),
    "time": (time, time.fromisoformat),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
    "path": (Path, Path),
    "url": (AnyUrl, AnyUrl),
}


def pack(value: Any, path: str, depth: int = 0) -> Any:
    """Return `value` as JSON data, or raise `ValidationError` with the path of what cannot be."""
    if value is None or type(value) in (str, int, bool):
        return value
    if depth > _MAX_DEPTH:
        raise ValidationError(f"{path:.200} is nested too deeply, or contains itself")
    packed = _pack(value, path, depth + 1)
    return (
        {TAG: ["json", json.dumps(packed, ensure_ascii=False)]} if depth == _FOLD_DEPTH else packed
    )


def _pack(value: Any, path: str, depth: int) -> Any:
    if isinstance(value, Enum):
        return {TAG: ["enum", _name(value), pack(value.value, path, depth)]}
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return [pack(item, f"{path}[{i}]", depth) for i, item in enumerate(value)]
    if isinstance(value, dict):
        items = {key: pack(item, f"{path}[{key!r:.60}]", depth) for key, item in value.items()}
        if TAG not in items and all(type(key) is str for key in items):
            return items
        return {TAG: ["dict", [[pack(key, path, depth), item] for key, item in items.items()]]}
    if isinstance(value, bytes):
        # Media is base64 already.
        if value.isascii():
            return {TAG: ["ascii", value.decode()]}
        return {TAG: ["bytes", base64.b64encode(value).decode()]}
    for kind, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            members = _pack([*value], path, depth)  # type: ignore[misc]
            return {TAG: [kind, members if kind == "tuple" else sorted(members, key=repr)]}
    for kind, (text_type, _) in _TEXTS.items():
        if isinstance(value, text_type):
            return {TAG: [kind, str(value)]}
    if isinstance(value, _BLOCK_TYPES):
        return {TAG: ["block", pack_block(value, path, depth)]}
    try:
        return {TAG: ["object", _name(value), _fields(_attributes(value, path), path, depth)]}
    except ValidationError:
        # Pydantic knows more types, and a model may have serializers for its own.
        with suppress(ValueError, TypeError):
            return _pack(to_jsonable_python(value, bytes_mode="base64"), path, depth)
        raise


def pack_block(block: BaseModel, path: str, depth: int = 0) -> dict[str, Any]:
    """Return a block's type, and those of its fields that differ from their defaults."""
    kind = vars(block)["block_type"]
    if any(isinstance(value, IOBase) for value in vars(block).values()):
        block = _BLOCKS[kind].model_validate(block.model_dump())
    fields = ((name, getattr(block, name), f) for name, f in _BLOCKS[kind].model_fields.items())
    changed = ((name, value) for name, value, field in fields if value != field.default)
    return {"block_type": kind} | _fields(changed, path, depth)


def _attributes(value: Any, path: str) -> list[tuple[str, Any]]:
    if isinstance(value, BaseModel) and not value.__pydantic_private__:
        hidden = {name for name, field in type(value).model_fields.items() if field.exclude}
        return [(name, item) for name, item in BaseModel.__iter__(value) if name not in hidden]
    if dataclasses.is_dataclass(type(value)):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    raise ValidationError(f"{path} is of type {type(value).__name__}, which cannot be stored")


def _fields(fields: Iterable[tuple[str, Any]], path: str, depth: int) -> dict[str, Any]:
    return {name: pack(value, f"{path}.{name}", depth) for name, value in fields}


def _name(value: object) -> str:
    return f"{type(value).__module__}:{type(value).__qualname__}"


def unpack(data: Any) -> Any:
    """Return what `pack` was given. Damaged data raises `LookupError`, `TypeError` or the like."""
    if isinstance(data, list):
        return [unpack(item) for item in data]
    if not isinstance(data, dict):
        return data
    if TAG not in data:
        return _unpack_fields(data)
    match data[TAG]:
        case ["json", text]:
            return unpack(json.loads(text))
        case ["ascii", text]:
            return text.encode()
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["dict", pairs]:
            return _collect(dict, unpack(pairs))
        case ["block", fields]:
            return unpack_block(fields)
        case ["enum" | "object" as kind, name, state]:
            return _rebuild(kind, name, state)
        case [kind, members] if kind in _COLLECTIONS:
            return _collect(_COLLECTIONS[kind], unpack(members))
    kind, text = data[TAG]
    return _TEXTS[kind][1](text)


def unpack_block(fields: dict[str, Any]) -> Any:
    return _BLOCKS[fields["block_type"]].model_construct(**_unpack_fields(fields))


def _unpack_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: unpack(value) for name, value in fields.items()}


def _rebuild(kind: str, name: str, state: Any) -> Any:
    module, _, qualname = name.partition(":")
    cls = imported_class(module, qualname)
    if kind == "enum":
        parts, fits = unpack(state), cls and issubclass(cls, Enum)
    else:
        parts, fits = _unpack_fields(state), dataclasses.is_dataclass(cls)
        if cls and issubclass(cls, BaseModel):
            # These are its attributes, not its dump.
            return cls.model_construct(**parts)
    if cls and fits:
        with suppress(DataError):
            return rebuild(cls, parts)
    return parts


def _collect(collection: type, members: list[Any]) -> Any:
    try:
        return collection(members)
    except TypeError:
        # A member or key came back as a dict, which has no hash.
        return members
