"""The kinds of value that LangGraph adds to the kit's, or that its serializer treats otherwise."""

import dataclasses
import inspect
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.types import Send
from pydantic import BaseModel

from turnkeep import rebuild
from turnkeep.kit import Kind, ValueCodec
from turnkeep_langgraph._compat import DeltaSnapshot, TranscriptRef

_dataclass_fields = ValueCodec.kinds["dataclass"].parts


def holds_message(value: Any, is_message: Callable[[Any], bool]) -> bool:
    if value is None or type(value) in (str, int, float, bool):
        return False
    if is_message(value):
        return True
    if isinstance(value, dict):
        value = value.values()
    elif isinstance(value, BaseModel):
        value = vars(value).values()
    elif isinstance(value, Send):
        value = [value.arg]
    elif dataclasses.is_dataclass(type(value)):
        value = _dataclass_fields(value).values()
    elif not isinstance(value, list | tuple | deque):
        return False
    return any(holds_message(child, is_message) for child in value)


def model_fields(model: BaseModel) -> Any:
    """Dump a model, but leave the messages in it whole, so that each is stored once."""
    kept = {
        name: value
        for name, value in model
        if holds_message(value, lambda child: isinstance(child, BaseMessage))
        and not getattr(type(model).model_fields.get(name), "exclude", False)
    }
    if type(model).__pydantic_root_model__:
        return kept["root"] if kept else model.model_dump()
    return model.model_dump(exclude=set(kept)) | kept if kept else model.model_dump()


def _construct(cls: Any, fields: dict[str, Any]) -> Any:
    """Call a class with those of the stored fields that it still takes."""
    with suppress(TypeError, ValueError):
        return cls(**fields)
    taken = inspect.signature(cls).parameters
    return cls(**{name: field for name, field in fields.items() if name in taken})


def _dataclass(cls: Any, fields: dict[str, Any]) -> Any:
    """Call the constructor, as LangGraph does, for what `__post_init__` sets besides fields."""
    stored = [field for field in dataclasses.fields(cls) if field.name in fields]
    try:
        value = cls(**{field.name: fields[field.name] for field in stored if field.init})
    except TypeError:
        return rebuild(cls, fields)
    for name in (field.name for field in stored if not field.init):
        object.__setattr__(value, name, fields[name])
    return value


def _with_method(method: str, build: Callable[[Any, Any], Any] = _construct) -> Kind:
    return Kind(
        lambda cls: callable(getattr(cls, method, None)),
        lambda value: getattr(value, method)(),
        build,
        named=True,
    )


# In the order in which LangGraph's serializer tries them. The names are a stored format.
KINDS = {
    "send": Kind(
        Send, lambda v: [v.node, v.arg, v.timeout], lambda p: Send(p[0], p[1], timeout=p[2])
    ),
    "snapshot": Kind(DeltaSnapshot, lambda v: v.value, DeltaSnapshot),
    "transcript": Kind(TranscriptRef, list, lambda p: TranscriptRef(*p)),
    "model": Kind(BaseModel, model_fields, named=True),
    "model_dump": _with_method("model_dump"),
    "secret": _with_method("get_secret_value", lambda cls, secret: cls(secret)),
    "dict": _with_method("dict"),
    "namedtuple": _with_method(
        "_asdict", lambda cls, p: rebuild(cls, p) if issubclass(cls, tuple) else _construct(cls, p)
    ),
    "dataclass": Kind(dataclasses.is_dataclass, _dataclass_fields, _dataclass, named=True),
    "Path": Kind(Path, str, Path),
}
