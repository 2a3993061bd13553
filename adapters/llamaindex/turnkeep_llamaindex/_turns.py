"""A `ChatMessage` as a turn, and back.

The content is the text blocks and an assistant's tool calls, a line each. The payload points into
it with `[start, stop]` spans, and is None for a message that is one text and nothing else.
"""

import json
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock, ToolCallBlock

from turnkeep import DataError, ThreadTurn
from turnkeep.kit import TextSpans
from turnkeep_llamaindex._compat import construct
from turnkeep_llamaindex._values import LlamaIndexValueCodec, block_fields, build_block

_decode = LlamaIndexValueCodec().decode
_ROLES = {role.value: role for role in MessageRole}
_ALIASES = {"developer": "system", "function": "tool", "chatbot": "assistant", "model": "assistant"}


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


def to_turn(message: ChatMessage, *, user_role: str = "user") -> tuple[str, str, Any]:
    """Return `(role, content, payload)`. A message in the user's role is stored as `user_role`."""
    role = role_of(message)
    role = user_role if role == "user" else role
    lines = TextSpans()
    blocks: list[Any] = []
    for i, block in enumerate(message.blocks):
        if isinstance(block, TextBlock):
            blocks.append(lines.add(block.text))
            continue
        blocks.append(
            fields := LlamaIndexValueCodec().encode(block_fields(block), f"message.blocks[{i}]")
        )
        if isinstance(block, ToolCallBlock) and role == "assistant":
            arguments = fields.pop("tool_kwargs")
            form = "text" if isinstance(arguments, str) else "json"
            text = arguments if form == "text" else json.dumps(arguments, ensure_ascii=False)
            fields[form] = lines.add(text, before=f"{block.tool_name}(", after=")")

    content = lines.text
    payload: dict[str, Any] = {}
    if message.role != role:
        payload["role"] = _ROLES[message.role].value
    if blocks != [[0, len(content)]]:
        payload["blocks"] = blocks
    if message.additional_kwargs:
        payload["kwargs"] = LlamaIndexValueCodec().encode(
            message.additional_kwargs, "message.additional_kwargs"
        )
    return role, content, payload or None


def to_message(turn: ThreadTurn) -> ChatMessage:
    """Return a new message, which the caller may change."""
    content = turn.content
    try:
        payload = {} if turn.payload_json == b"null" else turn.payload
        role = _ROLES[payload.get("role", turn.role)]
        kwargs = _decode(payload["kwargs"]) if "kwargs" in payload else {}
        if "blocks" in payload:
            blocks = [_block(entry, content) for entry in payload["blocks"]]
        else:
            blocks = [_text(content)]
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise DataError(f"Turn {turn.ref!r} does not fit this version of LlamaIndex.") from None
    return construct(ChatMessage, {"role": role, "additional_kwargs": kwargs, "blocks": blocks})


def _block(entry: Any, content: str) -> Any:
    if isinstance(entry, list):
        return _text(content[slice(*entry)])
    if span := entry.pop("text", None):
        entry["tool_kwargs"] = content[slice(*span)]
    elif span := entry.pop("json", None):
        entry["tool_kwargs"] = json.loads(content[slice(*span)])
    return build_block(_decode(entry))


def _text(text: str) -> TextBlock:
    return construct(TextBlock, {"block_type": "text", "text": text})
