"""A message as a turn's text and payload.

The payload is `{"class": name, "fields": {...}}`, with the fields that say something and without
the text. `"cuts"` tells where the text goes if the content is not just text, and `"packed"` names
the fields that JSON cannot hold, which are base64. So it does not depend on which fields the
installed LangChain has.
"""

import math
from base64 import b64decode, b64encode
from functools import cache
from typing import Any

from langchain_core import messages
from langchain_core.messages import BaseMessage

from turnkeep import DataError, Turn
from turnkeep.kit import UnstorableError, class_name
from turnkeep_langgraph import _objects
from turnkeep_langgraph._owner import SOURCE
from turnkeep_langgraph._shapes import cut_text, paste_text
from turnkeep_langgraph._values import SerdeOptions, Values

STOCK_CLASSES: dict[str, type[BaseMessage]] = {
    name + suffix: getattr(messages, name + suffix)
    for name in (f"{kind}Message" for kind in ("Human", "AI", "System", "Tool", "Chat", "Function"))
    for suffix in ("", "Chunk")
}
_MAX_JSON_DEPTH = 50


def encode(message: Any, codec: SerdeOptions) -> tuple[str, dict[str, Any]]:
    """Return a message's text and the payload that rebuilds it from that text."""
    name, fields = _take_apart(message)
    text, fields["content"], cuts = cut_text(fields.get("content"))
    if cuts == [] and name != "dict":
        del fields["content"]
    payload: dict[str, Any] = {"class": name, "fields": fields}
    if cuts != []:
        payload["cuts"] = cuts
    if packed := [field for field, value in fields.items() if not _is_json(value)]:
        payload["packed"] = packed
    for field in packed:
        try:
            fields[field] = to_text(fields[field], codec)
        except UnstorableError as fault:
            raise fault.under(field) from None
    return text, payload


def decode(text: str, payload: dict[str, Any], codec: SerdeOptions) -> Any:
    """Undo `encode`, using up the payload."""
    try:
        name, fields = payload["class"], payload["fields"]
        for field in payload.get("packed", ()):
            fields[field] = from_text(fields[field], codec)
        fields["content"] = paste_text(text, fields.get("content"), payload.get("cuts", []))
        if name == "pair":
            return [fields["role"], fields["content"]]
    except (LookupError, TypeError, ValueError):
        raise DataError("A stored message is damaged.") from None
    if name == "dict":
        return fields
    if cls := STOCK_CLASSES.get(name):
        # Validation would change it, for one by parsing tool calls out of additional_kwargs.
        blanks = {field: blank() for field, blank in _blanks(cls).items()}
        return cls.model_construct(**blanks | fields)
    return Values(codec).build("model", name, fields)


def message_id(turn: Turn) -> str | None:
    """Return the id of the message that a turn of history holds, to edit or remove it by.

    It is None for another source's turn, and under a `serde` of your own, which hides the id.
    """
    fields = turn.payload.get("fields", {}) if turn.source == SOURCE and turn.payload else {}
    found = fields.get("id")
    return found if isinstance(found, str) else None


def to_text(value: Any, codec: SerdeOptions) -> str:
    return b64encode(Values(codec).pack_part(value)).decode()


def from_text(text: str, codec: SerdeOptions) -> Any:
    return Values(codec).unpack(b64decode(text))


def _take_apart(message: Any) -> tuple[str, dict[str, Any]]:
    cls = type(message)
    if cls is dict:
        return "dict", dict(message)
    if not isinstance(message, BaseMessage):
        return "pair", {"role": message[0], "content": message[1]}
    if STOCK_CLASSES.get(cls.__name__) is not cls:
        return class_name(cls), _objects.model_fields(message)
    blanks = _blanks(cls)
    fields = {
        field: value
        for field, value in (vars(message) | (message.model_extra or {})).items()
        if type(value) is not blanks.get(field) or value
    }
    if fields.get("type") == cls.model_fields["type"].default:
        del fields["type"]
    return cls.__name__, fields


@cache
def _blanks(cls: type[BaseMessage]) -> dict[str, type]:
    """Return the fields whose default is None, `{}` or `[]`, each with that default's type."""
    return {
        name: type(default)
        for name, field in cls.model_fields.items()
        if name != "id" and (default := field.get_default(call_default_factory=True)) in _EMPTY
    }


_EMPTY: tuple[Any, ...] = (None, {}, [])


def _is_json(value: Any, depth: int = 0) -> bool:
    cls = type(value)
    if cls is dict or cls is list:
        return (
            depth < _MAX_JSON_DEPTH
            and (cls is list or all(type(key) is str for key in value))
            and all(_is_json(v, depth + 1) for v in (value if cls is list else value.values()))
        )
    if cls is int:
        return bool(abs(value) < 2**53)
    return math.isfinite(value) if cls is float else value is None or cls in (str, bool)
