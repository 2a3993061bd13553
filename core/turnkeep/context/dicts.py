"""Messages as the OpenAI and Anthropic APIs take them."""

from collections.abc import Mapping
from typing import Any

from turnkeep._errors import ValidationError
from turnkeep.context import items
from turnkeep.context.blocks import (
    as_blocks,
    as_text,
    files_in,
    is_text,
    read_block,
    read_output,
    with_output,
)
from turnkeep.context.codec import Codec, Kind, Part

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
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")
# Claude's thinking, as its own API and Bedrock's give it.
_BOUND_BLOCKS = ("thinking", "redacted_thinking", "reasoning_content")
_GATEWAY_FIELDS = ("thinking_blocks", "reasoning_details")
_OTHER_FIELDS = ("reasoning", "reasoning_content", "refusal", "audio", *_GATEWAY_FIELDS)
_PLAIN_FIELDS = frozenset({"role", "content", "type", "id", "status", "phase", "turnkeep"})
_OWN_FIELDS = frozenset({"pinned", "turnkeep"})


class DictCodec(Codec[Message]):
    """Chat Completions messages, Responses items and Anthropic messages.

    `"pinned": True` pins a message, and `"turnkeep"` holds a reply's receipt. Both are left out
    of the prompt.
    """

    def describe(self, message: Message) -> list[Part]:
        # The test for an abstract class is slow, and this runs for every message of every request.
        if type(message) is not dict and not isinstance(message, Mapping):
            raise ValidationError(
                f"it is a {type(message).__name__}, not a dict; pass its framework's codec=, "
                "or the model_dump() of a provider's object"
            )
        pinned = bool(message.get("pinned"))
        if items.is_item(message):
            return [items.describe(message, pinned)]
        if (kind := _KINDS.get(str(message["role"]))) is None:
            raise ValidationError(f"its role must be one of {', '.join(_KINDS)}")
        if kind == "result":
            return [_result(message, message.get("tool_call_id"), pinned)]

        if len(message) == 2 and isinstance(text := message.get("content"), str):
            return [Part(kind, text)]
        if kind == "assistant" and (text := _plain_reply(message)) is not None:
            return [Part(kind, text, continues=_is_response(message))]

        if kind != "assistant" and "content" not in message:
            raise ValidationError("it has no 'content'")
        name = str(message.get("name") or "")
        parts = [_block(block, kind, name, pinned) for block in as_blocks(message.get("content"))]
        if kind == "assistant":
            calls = [
                *as_blocks(message.get("tool_calls")),
                *as_blocks(message.get("function_call")),
            ]
            described = [_call(call, pinned) for call in calls]
            # LangChain lists a call among the blocks too, but sends the one in `tool_calls`. The
            # block misses an edit, and has no arguments if it was streamed.
            listed = {part.call_id for part in parts if part.kind == "call"}
            sent = {call.call_id: call for call in described}
            parts = [sent.get(p.call_id, p) if p.kind == "call" else p for p in parts]
            parts += [call for call in described if call.call_id not in listed]
            parts += [
                Part("reasoning", as_text(value), bound=_is_bound_field(message, field))
                for field in _OTHER_FIELDS
                if (value := message.get(field))
            ]
            if parts and _is_response(message):
                parts[0].continues = True
        return parts or [Part(kind, name=name, pinned=pinned)]

    def edit(self, message: Message, texts: Mapping[int, str | None]) -> Message:
        if items.is_item(message):
            return items.shorten(message, texts[0] or "")
        if _KINDS.get(message["role"]) == "result":
            return with_output(message, texts[0] or "")
        if None in texts.values():
            message = {k: v for k, v in message.items() if not _is_bound_field(message, k)}
        if not isinstance(message.get("content"), list | tuple | Mapping):
            return message if texts.get(0) is None else {**message, "content": texts[0]}
        blocks = []
        for position, block in enumerate(as_blocks(message["content"])):
            if position not in texts:
                blocks.append(block)
            elif (text := texts[position]) is None:
                continue
            elif isinstance(block, str):
                blocks.append(text)
            elif block.get("type") == "tool_result":
                blocks.append(with_output(block, text))
            else:
                blocks.append(block | {"text": text} if is_text(block) else _text_block(text))
        return {**message, "content": blocks}

    def note(self, text: str) -> Message:
        return {"role": "user", "content": text}

    def reply(self, text: str) -> Message:
        return {"role": "assistant", "content": text}

    def prepend(self, message: Message, text: str) -> Message:
        if isinstance(content := message["content"], str):
            return {**message, "content": f"{text}\n\n{content}"}
        blocks = as_blocks(content)
        kinds = (str(block.get("type")) for block in blocks if isinstance(block, Mapping))
        is_responses = any(kind in ("input_text", "input_image", "input_file") for kind in kinds)
        first = {"type": "input_text" if is_responses else "text", "text": text}
        return {**message, "content": [first, *blocks]}

    def receipt(self, message: Message) -> object:
        return message.get("turnkeep")

    def result(self, message: Message, call: Part, text: str) -> Message:
        if items.is_item(message):
            return items.failure(message, call.call_id, text)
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


def _plain_reply(message: Message) -> str | None:
    """Return the text of a reply that is one block of text and nothing else, as most are."""
    blocks = message.get("content")
    if type(blocks) is list and len(blocks) == 1 and _PLAIN_FIELDS.issuperset(message):
        return blocks[0]["text"] if type(blocks[0]) is dict and is_text(blocks[0]) else None
    return None


def _is_response(message: Message) -> bool:
    """The Responses API accepts its own message only with the reasoning that led to it."""
    return message.get("type") == "message" and "status" in message


def _text_block(text: str) -> Message:
    return {"type": "text", "text": text}


def _is_bound_field(message: Message, field: str) -> bool:
    # OpenRouter puts every provider's reasoning in one field, and names each one's format.
    return field == "thinking_blocks" or (
        field == "reasoning_details" and "anthropic-claude" in as_text(message[field])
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
            return Part("reasoning", as_text(block), pinned=pinned, bound=True)
        if kind == "assistant" and not is_text(block):
            kind = "reasoning"
    text, tokens = read_block(block)
    files = files_in(block) if tokens else ()
    return Part(kind, text, name=name, tokens=tokens, files=files, pinned=pinned)


def _call(call: Any, pinned: bool) -> Part:
    if not isinstance(call, Mapping):
        raise ValidationError(f"its tool call is a {type(call).__name__}, not a dict")
    inner = call.get("function") or call.get("custom")
    fields = inner if isinstance(inner, Mapping) else call
    arguments = next((fields[key] for key in ("arguments", "input", "args") if key in fields), "")
    call_id = _id(call.get("call_id") or call.get("id"))
    name = str(fields.get("name") or "")
    return Part("call", as_text(arguments), call_id=call_id, name=name, pinned=pinned)


def _id(value: object) -> str | None:
    return None if value is None else str(value)


def _result(holder: Mapping[str, Any], call_id: object, pinned: bool) -> Part:
    text, tokens = read_output(holder)
    return Part(
        "result",
        text,
        call_id=_id(call_id),
        name=str(holder.get("name") or ""),
        tokens=tokens,
        files=files_in(holder.get("content")) if tokens else (),
        error=bool(holder.get("is_error") or holder.get("status") == "error"),
        pinned=pinned,
    )
