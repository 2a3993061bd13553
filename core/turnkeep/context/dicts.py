"""Messages as the OpenAI and Anthropic APIs take them."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from turnkeep._errors import ValidationError
from turnkeep.context.codec import Codec, Kind, Part, media_tokens

Message = dict[str, Any]

_KINDS: dict[str, Kind] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "tool": "result",
    "function": "result",
}
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")
_MEDIA = re.compile("image|audio|video|file|document")
# Claude's thinking, as its own API and Bedrock's give it.
_BOUND_BLOCKS = ("thinking", "redacted_thinking", "reasoning_content")
_GATEWAY_FIELDS = ("thinking_blocks", "reasoning_details")
_OTHER_FIELDS = ("reasoning", "reasoning_content", "refusal", "audio", *_GATEWAY_FIELDS)
_OWN_FIELDS = frozenset({"pinned", "turnkeep"})
_LOW_DETAIL_TOKENS = 85


class DictCodec(Codec[Message]):
    """Chat Completions messages, Responses items and Anthropic messages.

    `"pinned": True` pins a message, and `"turnkeep"` holds a reply's receipt. Both are left out
    of the prompt.
    """

    def describe(self, message: Message) -> list[Part]:
        if not isinstance(message, Mapping):
            raise ValidationError(
                f"it is a {type(message).__name__}, not a dict; pass its framework's codec=, "
                "or the model_dump() of a provider's object"
            )
        pinned = bool(message.get("pinned"))
        if "role" not in message:
            return [_item(message, pinned)]
        if (kind := _KINDS.get(str(message["role"]))) is None:
            raise ValidationError(f"its role must be one of {', '.join(_KINDS)}")
        if kind == "result":
            return [_result(message, message.get("tool_call_id"), pinned)]

        if len(message) == 2 and isinstance(text := message.get("content"), str):
            return [Part(kind, text)]

        if kind != "assistant" and "content" not in message:
            raise ValidationError("it has no 'content'")
        name = str(message.get("name") or "")
        parts = [_block(block, kind, name, pinned) for block in _blocks(message.get("content"))]
        if kind == "assistant":
            # LangChain lists a call both among the blocks and in `tool_calls`.
            listed = {part.call_id for part in parts if part.kind == "call"}
            calls = [*_blocks(message.get("tool_calls")), *_blocks(message.get("function_call"))]
            described = (_call(call, pinned) for call in calls)
            parts += [call for call in described if call.call_id not in listed]
            parts += [
                Part("reasoning", _text(value), bound=_is_bound_field(message, field))
                for field in _OTHER_FIELDS
                if (value := message.get(field))
            ]
        return parts or [Part(kind, name=name, pinned=pinned)]

    def edit(self, message: Message, texts: Mapping[int, str | None]) -> Message:
        if _KINDS.get(message.get("role", "tool")) == "result":
            return _with_output(message, texts[0] or "")
        if None in texts.values():
            message = {k: v for k, v in message.items() if not _is_bound_field(message, k)}
        if not isinstance(message.get("content"), list | tuple | Mapping):
            return message if texts.get(0) is None else {**message, "content": texts[0]}
        blocks = []
        for position, block in enumerate(_blocks(message["content"])):
            if position not in texts:
                blocks.append(block)
            elif (text := texts[position]) is None:
                continue
            elif isinstance(block, str):
                blocks.append(text)
            elif block.get("type") == "tool_result":
                blocks.append(_with_output(block, text))
            else:
                blocks.append(block | {"text": text} if _is_text(block) else _text_block(text))
        return {**message, "content": blocks}

    def note(self, text: str) -> Message:
        return {"role": "user", "content": text}

    def reply(self, text: str) -> Message:
        return {"role": "assistant", "content": text}

    def prepend(self, message: Message, text: str) -> Message:
        if isinstance(content := message["content"], str):
            return {**message, "content": f"{text}\n\n{content}"}
        blocks = _blocks(content)
        kinds = (str(block.get("type")) for block in blocks if isinstance(block, Mapping))
        is_responses = any(kind in ("input_text", "input_image", "input_file") for kind in kinds)
        first = {"type": "input_text" if is_responses else "text", "text": text}
        return {**message, "content": [first, *blocks]}

    def receipt(self, message: Message) -> object:
        return message.get("turnkeep")

    def result(self, message: Message, call: Part, text: str) -> Message:
        if "role" not in message:
            return {"type": f"{message['type']}_output", "call_id": call.call_id, "output": text}
        if message.get("function_call"):
            return {"role": "function", "name": call.name, "content": text}
        if message.get("tool_calls"):
            return {"role": "tool", "tool_call_id": call.call_id, "content": text}
        block = {"type": "tool_result", "tool_use_id": call.call_id, "content": text}
        return {"role": "user", "content": [block | {"is_error": True}]}

    def finish(self, messages: list[Message]) -> list[Message]:
        prompt: list[Message] = []
        for message in messages:
            if not _OWN_FIELDS.isdisjoint(message):
                message = {key: value for key, value in message.items() if key not in _OWN_FIELDS}
            # Anthropic wants all the results of a message's calls in the next one.
            if prompt and _has_result(message, 0) and _has_result(prompt[-1], -1):
                prompt[-1] = prompt[-1] | {"content": prompt[-1]["content"] + message["content"]}
            else:
                prompt.append(message)
        return prompt


def _blocks(content: Any) -> Sequence[Any]:
    if content is None:
        return ()
    return content if isinstance(content, list | tuple) else (content,)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    except (ValueError, RecursionError):
        raise ValidationError("it is nested too deeply, or contains itself") from None


def _text_block(text: str) -> Message:
    return {"type": "text", "text": text}


def _is_text(block: Mapping[str, Any]) -> bool:
    return block.get("type", "text") in _TEXT_BLOCKS and isinstance(block.get("text"), str)


def _is_bound_field(message: Message, field: str) -> bool:
    # OpenRouter puts every provider's reasoning in one field, and names each one's format.
    return field == "thinking_blocks" or (
        field == "reasoning_details" and "anthropic-claude" in _text(message[field])
    )


def _has_result(message: Message, position: int) -> bool:
    content = message.get("content")
    block = content[position] if content and isinstance(content, list) else None
    return isinstance(block, dict) and block.get("type") == "tool_result"


def _block(block: Any, kind: Kind, name: str, pinned: bool) -> Part:
    if not isinstance(block, str | Mapping):
        raise ValidationError(
            f"its content holds a {type(block).__name__}, not text or a dict; "
            "pass the model_dump() of a provider's object"
        )
    if isinstance(block, Mapping):
        if kind == "assistant" and block.get("type") in _CALL_BLOCKS:
            return _call(block, pinned)
        if block.get("type") == "tool_result":
            return _result(block, block.get("tool_use_id"), pinned)
        if kind == "assistant" and block.get("type") in _BOUND_BLOCKS:
            return Part("reasoning", _text(block), pinned=pinned, bound=True)
        if kind == "assistant" and not _is_text(block):
            kind = "reasoning"
    text, tokens = _read(block)
    return Part(kind, text, name=name, tokens=tokens, pinned=pinned)


def _read(block: Any) -> tuple[str, int]:
    """Return a block's text, or else what it costs as an attachment."""
    if not isinstance(block, Mapping):
        return _text(block), 0
    if _is_text(block):
        return block["text"], 0
    if not (media := _MEDIA.search(kind := str(block.get("type")))) or kind.endswith(
        ("_result", "_call")
    ):
        return _text(block), 0
    source = block.get("source") or block.get(kind)
    fields = {**block, **source} if isinstance(source, Mapping) else block
    if fields.get("type") in ("text", "content"):
        return _text(fields.get("data") or fields.get("content")), 0
    if media[0] == "image" and fields.get("detail") == "low":
        return "", _LOW_DETAIL_TOKENS
    size = sum(len(value) for value in fields.values() if isinstance(value, str | bytes))
    return "", media_tokens(media[0], size * 3 // 4)


def _call(call: Any, pinned: bool) -> Part:
    if not isinstance(call, Mapping):
        raise ValidationError(f"its tool call is a {type(call).__name__}, not a dict")
    inner = call.get("function") or call.get("custom")
    fields = inner if isinstance(inner, Mapping) else call
    arguments = next((fields[key] for key in ("arguments", "input", "args") if key in fields), "")
    call_id = _id(call.get("call_id") or call.get("id"))
    name = str(fields.get("name") or "")
    return Part("call", _text(arguments), call_id=call_id, name=name, pinned=pinned)


def _id(value: object) -> str | None:
    return None if value is None else str(value)


def _output_key(holder: Mapping[str, Any]) -> str:
    return "output" if "output" in holder else "content"


def _result(holder: Mapping[str, Any], call_id: object, pinned: bool) -> Part:
    text, tokens = holder.get(_output_key(holder)), 0
    if not isinstance(text, str):
        read = [_read(block) for block in _blocks(text)]
        text, tokens = "\n".join(t for t, _ in read if t), sum(cost for _, cost in read)
    return Part(
        "result",
        text,
        call_id=_id(call_id),
        name=str(holder.get("name") or ""),
        tokens=tokens,
        error=bool(holder.get("is_error") or holder.get("status") == "error"),
        pinned=pinned,
    )


def _with_output(holder: Mapping[str, Any], text: str) -> Message:
    key = _output_key(holder)
    media = [block for block in _blocks(holder.get(key)) if _read(block)[1]]
    block = {"type": "input_text" if key == "output" else "text", "text": text}
    return {**holder, key: [block, *media] if media else text}


def _item(item: Mapping[str, Any], pinned: bool) -> Part:
    """Describe one of the Responses API's items that have no role."""
    if not isinstance(kind := item.get("type"), str):
        raise ValidationError("it has no 'role'")
    if kind in ("function_call", "custom_tool_call"):
        return replace(_call(item, pinned), continues=True)
    if kind in ("function_call_output", "custom_tool_call_output"):
        return _result(item, item.get("call_id"), pinned)
    return Part("reasoning", _text(item), pinned=pinned, continues=True)
