"""Reads the tool calls, results and attachments in OpenAI's and Anthropic's message formats."""

from collections.abc import Iterator, Mapping
from typing import Any

from turnkeep._parts import Attachment, ToolCall, ToolResult, TurnPart

_TEXT_BLOCKS = frozenset({"text", "input_text", "output_text"})
_FILE_BLOCKS = frozenset(
    {"image", "image_url", "input_image", "audio", "input_audio", "video"}
    | {"document", "file", "input_file"}
)


def message_parts(message: Mapping[str, Any]) -> list[TurnPart]:
    """Return the parts of a Chat Completions or Messages message, or of a Responses item."""
    role, content = message.get("role"), message.get("content")
    if role is None:
        return list(_of_block(message))
    if role in ("tool", "function") or message.get("tool_call_id"):
        return list(_result(message, message.get("tool_call_id"), content))
    parts = [part for block in _dicts(content) for part in _of_block(block)]
    if role in ("assistant", "ai"):
        for call in _dicts(message.get("tool_calls")) or _dicts([message.get("function_call")]):
            [details, *_] = _dicts([call.get("function"), call.get("custom"), call])
            parts.append(_call(call.get("id"), details))
    return parts


def texts(blocks: Any) -> list[str]:
    """Return the text of each text block. `blocks` may be one block, or a string."""
    found = (
        block.get("text")
        if isinstance(block, dict) and str(block.get("type", "text")) in _TEXT_BLOCKS
        else block
        for block in (blocks if isinstance(blocks, list) else [blocks])
    )
    return [text for text in found if isinstance(text, str)]


def is_result(block: Mapping[str, Any]) -> bool:
    return str(block.get("type")).endswith(("tool_result", "call_output"))


def _dicts(values: Any) -> list[dict[str, Any]]:
    return [each for each in values if isinstance(each, dict)] if isinstance(values, list) else []


def _string(fields: Mapping[str, Any], *names: str) -> str | None:
    return next((fields[name] for name in names if isinstance(fields.get(name), str)), None)


def _of_block(block: Mapping[str, Any]) -> Iterator[TurnPart]:
    kind = str(block.get("type"))
    if kind.endswith("tool_use") or kind in ("function_call", "custom_tool_call"):
        yield _call(_string(block, "call_id", "id"), block)
    elif is_result(block):
        call_id = _string(block, "tool_use_id", "call_id")
        yield from _result(block, call_id, block.get("content", block.get("output")))
    elif kind in _FILE_BLOCKS:
        yield _attachment(kind, block)


def _call(call_id: Any, fields: Mapping[str, Any]) -> ToolCall:
    arguments = fields.get("arguments", fields.get("input", fields.get("args")))
    return ToolCall(id=call_id, name=_string(fields, "name") or "", arguments=arguments)


def _result(fields: Mapping[str, Any], call_id: Any, output: Any) -> Iterator[TurnPart]:
    files = [p for block in _dicts(output) for p in _of_block(block) if type(p) is Attachment]
    if isinstance(output, list) and 0 < len(texts(output)) + len(files) == len(output):
        output = "\n".join(texts(output))
    failed = fields.get("is_error") is True or fields.get("status") == "error"
    yield ToolResult(call_id=call_id, name=_string(fields, "name"), output=output, failed=failed)
    yield from files


def _attachment(kind: str, block: Mapping[str, Any]) -> Attachment:
    [inner, *_] = _dicts([block.get("source"), block.get(kind), {}])
    fields, media_type = {**block, **inner}, None
    if audio_format := _string(fields, "format"):
        media_type = f"audio/{audio_format}"
    # Anthropic's plain-text documents are not in base64, and stay in the payload.
    data = None if inner.get("type") == "text" else _string(fields, "data", "base64", "file_data")
    is_url = data is not None and data.startswith("data:")
    return Attachment(
        media_type=_string(fields, "media_type", "mime_type") or media_type,
        url=data if is_url else _string(fields, "url", "image_url", "file_url"),
        data=None if is_url else data,
        name=_string(fields, "filename", "title", "file_id"),
    )
