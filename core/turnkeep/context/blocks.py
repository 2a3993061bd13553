"""The content blocks of messages and tool results, in any provider's or LangChain's form."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from turnkeep._errors import ValidationError
from turnkeep.context.media import SHRUNK_IMAGE_TOKENS, media_tokens

_TEXT_BLOCKS = ("text", "input_text", "output_text")
_MEDIA = re.compile("image|audio|video|file|document")
_LOW_DETAIL_TOKENS = 85
_DATA_FIELDS = ("data", "base64", "bytes", "file_data", "url", "image_url", "audio_url")


def as_blocks(content: Any) -> Sequence[Any]:
    if content is None:
        return ()
    return content if isinstance(content, list | tuple) else (content,)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    except (ValueError, RecursionError):
        raise ValidationError("it is nested too deeply, or contains itself") from None


def is_text(block: Mapping[str, Any]) -> bool:
    return block.get("type", "text") in _TEXT_BLOCKS and isinstance(block.get("text"), str)


def read_block(block: Any) -> tuple[str, int]:
    """Return a block's text, or else what it costs as an attachment."""
    if not isinstance(block, Mapping):
        return as_text(block), 0
    if is_text(block):
        return block["text"], 0
    if not (media := _MEDIA.search(kind := str(block.get("type")))) or kind.endswith(
        ("_result", "_call")
    ):
        return as_text(block), 0
    fields = _fields(block)
    if fields.get("type") in ("text", "content"):
        return as_text(fields.get("data") or fields.get("content")), 0
    if media[0] == "image" and fields.get("detail") == "low":
        return "", _LOW_DETAIL_TOKENS
    media_type = fields.get("media_type") or fields.get("mime_type") or media[0]
    tokens = media_tokens(str(media_type), data=_first(fields, _DATA_FIELDS))
    # Only Claude takes a `source`. It shrinks a large image, as GPT does at high detail.
    if media[0] == "image" and ("source" in block or fields.get("detail") == "high"):
        tokens = min(tokens, SHRUNK_IMAGE_TOKENS)
    return "", tokens


def files_in(content: Any) -> tuple[str | bytes, ...]:
    """Return the data, the address or the id of each attachment among the blocks."""
    blocks = (block for block in as_blocks(content) if isinstance(block, Mapping))
    found = (_first(_fields(block), (*_DATA_FIELDS, "file_id")) for block in blocks)
    return tuple(filter(None, found))


def _fields(block: Mapping[str, Any]) -> Mapping[str, Any]:
    source = block.get("source") or block.get(str(block.get("type")))
    return {**block, **source} if isinstance(source, Mapping) else block


def _first(fields: Mapping[str, Any], keys: Sequence[str]) -> str | bytes | None:
    return next((v for key in keys if isinstance(v := fields.get(key), str | bytes)), None)


def _output_key(holder: Mapping[str, Any]) -> str:
    return "output" if "output" in holder else "content"


def read_output(holder: Mapping[str, Any]) -> tuple[str, int]:
    """Return the text of a tool's result, and the cost of its attachments."""
    read = [read_block(block) for block in as_blocks(holder.get(_output_key(holder)))]
    return "\n".join(text for text, _ in read if text), sum(cost for _, cost in read)


def with_output(holder: Mapping[str, Any], text: str) -> dict[str, Any]:
    """Return a copy of a tool's result with other text and the same attachments."""
    key = _output_key(holder)
    media = [block for block in as_blocks(holder.get(key)) if read_block(block)[1]]
    block = {"type": "input_text" if key == "output" else "text", "text": text}
    return {**holder, key: [block, *media] if media else text}
