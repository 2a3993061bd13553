"""Blocks and the values inside a message, as JSON that brings them back equal.

Nothing is validated on the way back, so a block whose file has gone still loads. Providers' clients
leave their own objects in messages, and a chat must outlive a client's upgrade or removal. So an
object of a library's class is `"optional"`: it can come back as the plain data that LlamaIndex's
own stores would give. So can one whose module has yet to be imported.
"""

import json
import sys
from contextlib import suppress
from dataclasses import is_dataclass
from importlib.util import find_spec
from io import IOBase
from itertools import accumulate
from typing import Any, ClassVar, get_args

from llama_index.core.base.llms.types import ContentBlock
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from turnkeep import DataError, rebuild
from turnkeep.kit import Kind, UnstorableError, ValueCodec

# At this level a value is kept as JSON text, to stay within a payload's limit on nesting.
_FOLD_DEPTH = 20
_BLOCKS: dict[str, type[BaseModel]] = {
    block.model_fields["block_type"].default: block for block in get_args(get_args(ContentBlock)[0])
}


def block_fields(block: BaseModel) -> dict[str, Any]:
    """Return a block's type, and those of its fields that differ from their defaults."""
    kind = vars(block)["block_type"]
    if any(isinstance(value, IOBase) for value in vars(block).values()):
        block = _BLOCKS[kind].model_validate(block.model_dump())
    fields = ((name, getattr(block, name), f) for name, f in _BLOCKS[kind].model_fields.items())
    return {"block_type": kind} | {name: value for name, value, f in fields if value != f.default}


def build_block(fields: dict[str, Any]) -> Any:
    return _BLOCKS[fields["block_type"]].model_construct(**fields)


def _attributes(value: Any) -> Any:
    if not isinstance(value, BaseModel):
        return ValueCodec.kinds["dataclass"].parts(value)
    if value.__pydantic_private__:
        raise TypeError("Its fields are not all of its state")
    hidden = {name for name, field in type(value).model_fields.items() if field.exclude}
    return {name: item for name, item in BaseModel.__iter__(value) if name not in hidden}


def _object(cls: type, fields: dict[str, Any]) -> Any:
    return cls.model_construct(**fields) if issubclass(cls, BaseModel) else rebuild(cls, fields)


class LlamaIndexValueCodec(ValueCodec):
    kinds: ClassVar[dict[str, Kind]] = {
        "block": Kind(tuple(_BLOCKS.values()), block_fields, build_block),
        "object": Kind(
            lambda c: issubclass(c, BaseModel) or is_dataclass(c), _attributes, _object, named=True
        ),
        "ascii": Kind((), str, str.encode),
    }

    def lower(self, value: Any, key: Any = "") -> Any:
        if isinstance(value, bytes) and value.isascii():
            # Media is base64 already.
            return {"$": "ascii", "v": value.decode()}
        try:
            data = super().lower(value, key)
        except UnstorableError:
            if not isinstance(value, BaseModel) or (dump := _as_json(value)) is None:
                raise
            # A model may have serializers for its fields.
            data = super().lower(dump, key)
        if self.depth == _FOLD_DEPTH and isinstance(data, dict | list):
            return {"$": "json", "v": json.dumps(data, ensure_ascii=False)}
        return data

    def substitute(self, value: Any) -> Any:
        return super().substitute(value) if (dump := _as_json(value)) is None else dump

    def write_object(self, kind: str, name: str | None, parts: Any) -> Any:
        stored = super().write_object(kind, name, parts)
        file = name and getattr(sys.modules.get(stored["class"][0]), "__file__", None)
        return stored | {"optional": True} if "-packages" in (file or "") else stored

    def read_object(self, stored: Any) -> Any:
        if isinstance(stored["$"], list):
            stored = _from_format_1(*stored["$"])
        if stored["$"] == "json":
            return self.decode(json.loads(stored["v"]))
        if "class" not in stored:
            return super().read_object(stored)
        parts = self.decode(stored["v"])
        try:
            return self.build(stored["$"], ":".join(stored["class"]), parts)
        except DataError:
            if stored.get("optional") or _awaits_import(stored["class"][0]):
                return parts
            raise


def _as_json(value: Any) -> Any:
    with suppress(ValueError, TypeError):
        return to_jsonable_python(value, bytes_mode="base64")
    return None


def _awaits_import(module: str) -> bool:
    # Looking for a module imports its parent, so this stops at the first that is not imported.
    for name in accumulate(module.split("."), "{}.{}".format):
        if name not in sys.modules:
            with suppress(ImportError, ValueError):
                return find_spec(name) is not None
            break
    return False


def _from_format_1(kind: str, *rest: Any) -> dict[str, Any]:
    """Read `{"$": [kind, parts]}` or `{"$": [kind, class, parts]}`."""
    parts = [rest[0], None, 0] if kind == "datetime" else rest[-1]
    named = {"class": rest[0].split(":", 1), "optional": True} if len(rest) > 1 else {}
    return {"$": "pairs" if kind == "dict" else kind, "v": parts} | named
