"""A `ChatMessage`'s tool calls, tool result and attachments."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, TextBlock, ToolCallBlock
from pydantic import BaseModel

from turnkeep import Attachment, ToolCall, ToolResult
from turnkeep.kit import TurnPart, message_parts
from turnkeep_llamaindex._tool_calls import outcome_of
from turnkeep_llamaindex._turns import role_of
from turnkeep_llamaindex._values import block_fields

# By block type, the field that holds the bytes.
_DATA = {"image": "image", "audio": "audio", "video": "video", "document": "data"}


def parts_of(message: ChatMessage) -> Iterator[TurnPart]:
    extras = message.additional_kwargs
    calls = [block for block in message.blocks if isinstance(block, ToolCallBlock)]
    for call in calls:
        yield ToolCall(id=call.tool_call_id, name=call.tool_name, arguments=call.tool_kwargs)
    if not calls and isinstance(raw := extras.get("tool_calls"), list):
        # Older integrations keep their provider's own calls here, and make no blocks.
        dumped = [call.model_dump() if isinstance(call, BaseModel) else call for call in raw]
        yield from message_parts({"role": role_of(message), "tool_calls": dumped})
    if role_of(message) == "tool":
        call_id = extras.get("tool_call_id")
        name, failed = outcome_of(str(call_id))
        text = "\n".join(block.text for block in message.blocks if isinstance(block, TextBlock))
        yield ToolResult(
            call_id=call_id, name=name or extras.get("name"), output=text, failed=failed
        )
    for block in message.blocks:
        if block.block_type in _DATA:
            yield _attachment(block.block_type, block_fields(block))


def _attachment(kind: str, fields: dict[str, Any]) -> Attachment:
    data, url, path = fields.get(_DATA[kind]), fields.get("url"), fields.get("path")
    if isinstance(data, bytes):
        # A block that was validated holds base64 already.
        data = (data if data.isascii() else b64encode(data)).decode()
    audio_type = f"audio/{fields['format']}" if "format" in fields else None
    return Attachment(
        media_type=fields.get(f"{kind}_mimetype", audio_type),
        url=str(url) if url else None,
        data=data,
        name=str(path) if path else fields.get("title"),
    )
