"""`ChatMessage`s as a budget sees them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any

from llama_index.core.base.llms.types import (
    CachePoint,
    ChatMessage,
    CitableBlock,
    CitationBlock,
    ContentBlock,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)

from turnkeep import ValidationError
from turnkeep.context import Codec, Part, estimate_tokens, media_tokens
from turnkeep_llamaindex._notes import as_note
from turnkeep_llamaindex._turns import role_of

RECEIPT = "turnkeep"
"""The key of a reply's receipt in its `additional_kwargs`, while a prompt is built."""


class MessageCodec(Codec[ChatMessage]):
    """Lets `Budget.fit` and `Budget.count` take LlamaIndex's messages."""

    def describe(self, message: ChatMessage) -> list[Part]:
        if not isinstance(message, ChatMessage):
            raise ValidationError(f"it is of type {type(message).__name__}, not a ChatMessage")
        role, text, extras = role_of(message), message.content or "", message.additional_kwargs
        tokens = sum(map(_attachment_tokens, message.blocks))
        files = tuple(filter(None, map(_file, message.blocks))) if tokens else ()
        if role == "tool":
            call_id, name = extras.get("tool_call_id"), str(extras.get("name") or "")
            return [Part("result", text, call_id=call_id, name=name, tokens=tokens, files=files)]
        if role == "system":
            return [Part("system", text, tokens=tokens)]
        if role == "user":
            return [Part("user", text, tokens=tokens, files=files)]
        thoughts = (block for block in message.blocks if isinstance(block, ThinkingBlock))
        rest = [*map(_reasoning, thoughts), *_calls(message)]
        return [Part("assistant", text, tokens=tokens), *rest]

    def edit(self, message: ChatMessage, texts: Mapping[int, str | None]) -> ChatMessage:
        # All of a message's text is its first part, and each thought is one of the next.
        blocks: list[ContentBlock] = []
        text, thoughts = texts.get(0), count(1)
        for block in message.blocks:
            if isinstance(block, TextBlock) and 0 in texts:
                blocks += [] if text is None else [TextBlock(text=text)]
                text = None
            elif not (isinstance(block, ThinkingBlock) and next(thoughts) in texts):
                blocks.append(block)
        return message.model_copy(update={"blocks": blocks})

    def note(self, text: str) -> ChatMessage:
        return ChatMessage(role="user", content=as_note(text))

    def reply(self, text: str) -> ChatMessage:
        return ChatMessage(role="assistant", content=as_note(text))

    def prepend(self, message: ChatMessage, text: str) -> ChatMessage:
        return message.model_copy(update={"blocks": [TextBlock(text=text), *message.blocks]})

    def receipt(self, message: ChatMessage) -> object:
        return message.additional_kwargs.get(RECEIPT)

    def finish(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        # Some clients send every key of `additional_kwargs` to the provider.
        return [_without_receipt(m) if RECEIPT in m.additional_kwargs else m for m in messages]

    def result(self, message: ChatMessage, call: Part, text: str) -> ChatMessage:
        extras = {"tool_call_id": call.call_id}
        return ChatMessage(role="tool", content=text, additional_kwargs=extras)


def _without_receipt(message: ChatMessage) -> ChatMessage:
    extras = {key: value for key, value in message.additional_kwargs.items() if key != RECEIPT}
    return message.model_copy(update={"additional_kwargs": extras})


def _reasoning(block: ThinkingBlock) -> Part:
    hidden = _text(block.additional_information) if block.additional_information else ""
    is_claudes = "signature" in block.additional_information
    return Part("reasoning", (block.content or "") + hidden, bound=is_claudes)


def _calls(message: ChatMessage) -> Iterator[Part]:
    blocks = [block for block in message.blocks if isinstance(block, ToolCallBlock)]
    for block in blocks:
        yield Part(
            "call", _text(block.tool_kwargs), call_id=block.tool_call_id, name=block.tool_name
        )
    # Older integrations keep the provider's own objects here, and some keep both forms.
    for call in () if blocks else message.additional_kwargs.get("tool_calls") or ():
        function = _field(call, "function") or call
        arguments = _field(function, "arguments", "tool_kwargs", "input", "args")
        yield Part(
            "call",
            _text(call if arguments is None else arguments),
            call_id=_field(call, "id", "tool_id", "toolUseId"),
            name=_field(function, "name", "tool_name") or "",
        )


def _field(holder: Any, *names: str) -> Any:
    is_dict = isinstance(holder, dict)
    values: Iterable[Any] = (holder.get(n) if is_dict else getattr(holder, n, None) for n in names)
    return next((value for value in values if value is not None), None)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)


def _file(block: ContentBlock) -> str | bytes:
    if isinstance(block, TextBlock):
        return ""
    found = _field(block, block.block_type, "data", "url", "path") or ""
    return found if isinstance(found, bytes) else str(found)


def _attachment_tokens(block: Any) -> int:
    """Return the cost of a block that is in no part's text. No file or URL is opened."""
    if isinstance(block, TextBlock | ToolCallBlock | ThinkingBlock | CachePoint):
        return 0
    if isinstance(block, CitableBlock | CitationBlock):
        inner = block.nested_blocks
        texts = [block.title, block.source, *(b.text for b in inner if isinstance(b, TextBlock))]
        return estimate_tokens("\n".join(texts)) + sum(map(_attachment_tokens, inner))
    data = _field(block, block.block_type, "data")
    # A block keeps its bytes as base64.
    encoded = data.decode("latin-1") if isinstance(data, bytes) else str(_field(block, "url") or "")
    return media_tokens(_field(block, "document_mimetype") or block.block_type, data=encoded)
