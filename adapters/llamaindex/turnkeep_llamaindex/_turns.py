"""A `ChatMessage` as a turn, and back.

The content is the text blocks and an assistant's tool calls, a line each. The payload points into
it with `[start, stop]` spans, and is None for a message that is one text and nothing else.
"""

import json
from typing import Any, TypeVar

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock, ToolCallBlock
from pydantic import BaseModel

from turnkeep import DataError, ThreadTurn
from turnkeep_llamaindex._values import pack, pack_block, unpack, unpack_block

M = TypeVar("M", bound=BaseModel)

_ROLES = {role.value: role for role in MessageRole}
_ALIASES = {"developer": "system", "function": "tool", "chatbot": "assistant", "model": "assistant"}

# These hold every field, so an assignment never changes them and messages can share them.
_FIELDS_SET: dict[type, set[str]] = {cls: set(cls.model_fields) for cls in (ChatMessage, TextBlock)}
_set_dict, _set_fields_set, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def role_of(message: ChatMessage) -> str:
    """Return `system`, `user`, `assistant` or `tool`."""
    role = _ROLES[message.role].value
    if role == "user" and "tool_call_id" in message.additional_kwargs:
        return "tool"
    return _ALIASES.get(role, role)


def is_answer(message: ChatMessage) -> bool:
    """Whether this ends an exchange: it is an assistant's, and calls no tool."""
    return role_of(message) == "assistant" and not (
        message.additional_kwargs.get("tool_calls")
        or any(isinstance(block, ToolCallBlock) for block in message.blocks)
    )


def to_turn(message: ChatMessage, *, from_tool: bool = False) -> tuple[str, str, Any]:
    """Return `(role, content, payload)`. With `from_tool`, no words count as the user's."""
    role = role_of(message)
    role = "tool" if from_tool and role == "user" else role
    lines: list[str] = []
    blocks: list[Any] = []
    start = 0
    for i, block in enumerate(message.blocks):
        path = f"message.blocks[{i}]"
        if isinstance(block, TextBlock):
            line = block.text
            blocks.append([start, start + len(line)])
        elif isinstance(block, ToolCallBlock) and role == "assistant":
            fields = pack_block(block, path)
            arguments = fields.pop("tool_kwargs")
            form = "text" if isinstance(arguments, str) else "json"
            text = arguments if form == "text" else json.dumps(arguments, ensure_ascii=False)
            line = f"{block.tool_name}({text})"
            blocks.append(
                fields | {form: [start + len(block.tool_name) + 1, start + len(line) - 1]}
            )
        else:
            blocks.append(pack_block(block, path))
            continue
        lines.append(line)
        start += len(line) + 1

    content = "\n".join(lines)
    payload: dict[str, Any] = {}
    if message.role != role:
        payload["role"] = _ROLES[message.role].value
    if blocks != [[0, len(content)]]:
        payload["blocks"] = blocks
    if message.additional_kwargs:
        payload["kwargs"] = pack(message.additional_kwargs, "message.additional_kwargs")
    return role, content, payload or None


def to_message(turn: ThreadTurn) -> ChatMessage:
    """Return a new message, which the caller may change."""
    content = turn.content
    try:
        payload = {} if turn.payload_json == b"null" else turn.payload
        role = _ROLES[payload.get("role", turn.role)]
        kwargs = unpack(payload["kwargs"]) if "kwargs" in payload else {}
        if "blocks" in payload:
            blocks = [_block(entry, content) for entry in payload["blocks"]]
        else:
            blocks = [_text(content)]
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise DataError(f"Turn {turn.ref!r} does not fit this version of LlamaIndex.") from None
    return _new(ChatMessage, {"role": role, "additional_kwargs": kwargs, "blocks": blocks})


def _block(entry: Any, content: str) -> Any:
    if isinstance(entry, list):
        return _text(content[slice(*entry)])
    if span := entry.pop("text", None):
        entry["tool_kwargs"] = content[slice(*span)]
    elif span := entry.pop("json", None):
        entry["tool_kwargs"] = json.loads(content[slice(*span)])
    return unpack_block(entry)


def _text(text: str) -> TextBlock:
    return _new(TextBlock, {"block_type": "text", "text": text})


def _new(cls: type[M], fields: dict[str, Any]) -> M:
    """`model_construct` for when every field is given, which is most of the time of a read."""
    model = object.__new__(cls)
    _set_dict(model, fields)
    _set_fields_set(model, _FIELDS_SET[cls])
    _set_extra(model, None)
    _set_private(model, None)
    return model
