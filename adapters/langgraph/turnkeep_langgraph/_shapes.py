"""What counts as a message: LangChain's objects, and the dicts and pairs that stand for them."""

from types import NoneType
from typing import Any

from langchain_core.messages import LC_ID_PREFIX, BaseMessage, RemoveMessage

from turnkeep import ToolCall
from turnkeep.kit import TextSpans, TurnPart, message_parts

_CALL_FIELDS = ("tool_calls", "invalid_tool_calls")
_ROLES = {
    "human": "user",
    "user": "user",
    "ai": "assistant",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "tool",
}


def is_message(value: Any) -> bool:
    if type(value) is dict:
        role = value.get("role", value.get("type"))
        return (
            type(role) is str
            and role in _ROLES
            and type(value.get("content", 0)) in (str, list, NoneType)
            and all(type(key) is str for key in value)
        )
    # Pydantic's `isinstance` runs in Python, and this is asked of every value.
    bases = type(value).__mro__
    return BaseMessage in bases and RemoveMessage not in bases


def is_pair(value: Any) -> bool:
    """Whether it is `(role, text)`, or the list that a checkpoint makes of one."""
    return (
        type(value) in (tuple, list)
        and len(value) == 2
        and type(value[0]) is type(value[1]) is str
        and value[0] in _ROLES
    )


def _fields(message: Any) -> dict[str, Any]:
    if type(message) is dict:
        return message
    if type(message) in (tuple, list):
        return {"role": message[0], "content": message[1]}
    return getattr(message, "__dict__", {})


def id_of(message: Any) -> str | None:
    found = _fields(message).get("id")
    return found if isinstance(found, str) and found else None


def name_of(message: Any) -> object:
    return _fields(message).get("name")


def is_example(message: Any) -> bool:
    """Whether it is marked as a few-shot example, in OpenAI's way or in LangChain's."""
    extras = getattr(message, "__pydantic_extra__", None) or _fields(message)
    return name_of(message) == "example_user" or extras.get("example") is True


def is_from_model(reply: Any) -> bool:
    """Whether a reply has what a chat model's has and one that was written by hand lacks."""
    fields = _fields(reply)
    return bool(
        (id_of(reply) or "").startswith(LC_ID_PREFIX)
        or fields.get("usage_metadata")
        or any(not key.startswith("turnkeep") for key in fields.get("response_metadata") or ())
    )


def as_list(value: Any) -> list[Any]:
    """Return the items of a write to a list of messages, which may be one item on its own."""
    return list(value) if type(value) in (list, tuple) and not is_pair(value) else [value]


def role_of(message: Any) -> str:
    """Return `user`, `assistant`, `system`, `tool`, `summary` or `other`."""
    fields = _fields(message)
    marks = fields.get("additional_kwargs")
    if isinstance(marks, dict) and marks.get("lc_source") == "summarization":
        return "summary"
    role = str(fields.get("role") or fields.get("type"))
    return _ROLES.get(role.removesuffix("MessageChunk").lower(), "other")


def parts_of(message: Any) -> list[TurnPart]:
    """Return a message's tool calls, tool result and attachments."""
    fields, role = _fields(message), role_of(message)
    calls = [c for name in _CALL_FIELDS if type(fields.get(name)) is list for c in fields[name]]
    if not calls and role != "tool" and type(fields.get("content")) is str:
        return []
    parts = message_parts(fields | {"role": role, "tool_calls": calls})
    # A provider's own block for a call may be in the content too. The message's field is newer.
    last = {part.id: part for part in parts if isinstance(part, ToolCall)}
    return [p for p in parts if not (isinstance(p, ToolCall) and p.id) or last[p.id] is p]


def _text_in(block: Any) -> str | None:
    if type(block) is dict and block.get("type") in ("text", "input_text", "output_text"):
        block = block.get("text")
    return block if type(block) is str else None


def cut_text(content: Any) -> tuple[str, Any, list[list[int]] | None]:
    """Split a message's content into its text, the rest, and where the text goes back.

    The last is the index and length of each text block, or `[]` if the content is just text.
    """
    if isinstance(content, str):
        return str.__str__(content), None, []
    if not isinstance(content, list):
        return "", content, None
    rest, spans = [dict(block) if type(block) is dict else block for block in content], TextSpans()
    for i, block in enumerate(content):
        if _text_in(block):
            spans.cut(rest, [i, "text"] if type(block) is dict else [i])
    return (
        spans.text,
        rest,
        [[path[0], stop - start] for path, start, stop, _ in spans.spans] or None,
    )


def paste_text(text: str, rest: Any, cuts: list[list[int]] | None) -> Any:
    """Undo `cut_text`, changing `rest`."""
    if not cuts:
        return rest if cuts is None else text
    start = 0
    for i, length in cuts:
        piece = text[start : start + length]
        rest[i] = rest[i] | {"text": piece} if isinstance(rest[i], dict) else piece
        start += length + 1
    return rest


def text_of(message: Any) -> str:
    content = _fields(message).get("content")
    return content if type(content) is str else cut_text(content)[0]
