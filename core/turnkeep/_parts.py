"""A turn's tool calls, tool results and attachments, in one form for every framework.

They are stored beside the turn as a JSON list of `{"type": ..., field: value}`. A long value that
the turn already holds is left out, and `"at": {field: pointer}` says where it is. A pointer is
`[path, start, stop, is_json]`: a span of the content if `path` is null, and else of the payload's
value at `path`, or all of that value if `start` is null.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from turnkeep import _json
from turnkeep._errors import DataError, ValidationError


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCall:
    """A model's request to run a tool."""

    id: str | None
    name: str
    arguments: Any = field(default=None, repr=False)
    """JSON, or the model's own text where that is not valid JSON."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolResult:
    """What a tool returned for a call."""

    call_id: str | None
    name: str | None = None
    output: Any = field(default=None, repr=False)
    failed: bool = False
    """Whether the framework marked it as an error or a refusal."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Attachment:
    """An image, a sound or a file. One that a provider holds has neither `url` nor `data`."""

    media_type: str | None = None
    url: str | None = field(default=None, repr=False)
    data: str | None = field(default=None, repr=False)
    """Its bytes in base64."""
    name: str | None = field(default=None, repr=False)


TurnPart: TypeAlias = ToolCall | ToolResult | Attachment

_TYPES: dict[str, type[TurnPart]] = {"call": ToolCall, "result": ToolResult, "file": Attachment}
_NAMES = {cls: name for name, cls in _TYPES.items()}
_BULKY = ("arguments", "output", "url", "data")
# A pointer takes about as much room as a value of this length.
_SHORT = 32


def pack(parts: Iterable[TurnPart], content: str, payload: Any) -> str | None:
    """Return the stored form of a turn's parts. A value that is not JSON is kept as its `str`."""
    packed = []
    for part in parts:
        if type(part) not in _NAMES:
            raise ValidationError(
                f"A part must be a ToolCall, ToolResult or Attachment, not {type(part).__name__}"
            )
        fields: dict[str, Any] = {"type": _NAMES[type(part)]}
        for name in (part := _without_data_url(part)).__slots__:
            value = as_json(getattr(part, name))
            pointer = _find(value, content, payload) if name in _BULKY else None
            if name == "data" and isinstance(value, str) and not pointer:
                pointer = _find(value.replace("+", "-").replace("/", "_"), content, payload)
            if pointer:
                fields.setdefault("at", {})[name] = pointer
            else:
                fields[name] = value
        packed.append(fields)
    return _json.text(packed) if packed else None


def as_json(value: Any) -> Any:
    """Return a value for display: itself if it is JSON, with `str` of whatever in it is not."""
    with suppress(ValidationError):
        _json.check(value, "")
        return value
    with suppress(ValidationError, ValueError, TypeError, RecursionError):
        _json.check(plain := json.loads(json.dumps(value, default=str)), "")
        return plain
    return f"<{type(value).__name__}>"


def _without_data_url(part: TurnPart) -> TurnPart:
    if isinstance(part, Attachment) and isinstance(part.url, str) and part.url.startswith("data:"):
        header, found, data = part.url.partition(";base64,")
        if found:
            return replace(part, media_type=header[5:] or part.media_type, url=None, data=data)
    return part


def _find(value: Any, content: str, payload: Any) -> list[Any] | None:
    is_json = not isinstance(value, str)
    if len(text := _json.text(value) if is_json else value) <= _SHORT:
        return None
    for spelling in (text, json.dumps(value, ensure_ascii=False)) if is_json else (text,):
        if (start := content.find(spelling)) >= 0:
            return [None, start, start + len(spelling), is_json]
    for path, node in _nodes(payload, []):
        if node == value:
            return [path, None, None, False]
        if isinstance(node, str) and (start := node.find(text)) >= 0:
            return [path, start, start + len(text), is_json]
    return None


def _nodes(value: Any, path: list[str | int]) -> Iterator[tuple[list[str | int], Any]]:
    yield path, value
    if isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _nodes(child, [*path, step])


def unpack(packed: str, content: str, payload: Any) -> list[TurnPart]:
    """Undo `pack`. Types and fields from a newer version are left out."""
    parts = []
    try:
        for fields in json.loads(packed):
            for name, (path, start, stop, is_json) in fields.get("at", {}).items():
                value = content if path is None else payload
                for step in path or ():
                    value = value[step]
                value = value if start is None else value[start:stop]
                fields[name] = json.loads(value) if is_json else value
            if cls := _TYPES.get(fields["type"]):
                parts.append(_normalised(cls(**{name: fields[name] for name in cls.__slots__})))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise DataError("A turn's tool calls, results or attachments are damaged.") from None
    return parts


def _normalised(part: TurnPart) -> TurnPart:
    if isinstance(part, ToolCall) and isinstance(part.arguments, str | None):
        with suppress(ValueError, RecursionError):
            return replace(part, arguments=json.loads(part.arguments or "{}"))
    if isinstance(part, Attachment) and isinstance(part.data, str):
        # Pydantic writes bytes in the URL-safe alphabet.
        return replace(part, data=part.data.replace("-", "+").replace("_", "/"))
    return part
