"""LangChain's messages as a budget sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from turnkeep import ValidationError
from turnkeep.context import Codec, DictCodec, Part
from turnkeep_langgraph._shapes import role_of

RECEIPT = "turnkeep"
"""The key of a reply's receipt in its `response_metadata`, which no provider is sent."""

_DICTS = DictCodec()


class MessageCodec(Codec[BaseMessage]):
    """Lets a `Budget` count and fit LangChain's messages.

    `additional_kwargs={"pinned": True}` pins a message.
    """

    def describe(self, message: BaseMessage) -> Sequence[Part]:
        if not isinstance(message, BaseMessage):
            raise ValidationError(f"it is a {type(message).__name__}, not a LangChain message")
        parts = _DICTS.describe(_as_dict(message))
        if role_of(message) in ("summary", "other"):
            return [replace(part, kind="note") if part.kind == "user" else part for part in parts]
        if isinstance(message, AIMessage) and isinstance(message.content, list):
            return _with_binding(parts, message)
        return parts

    def edit(self, message: BaseMessage, texts: Mapping[int, str | None]) -> BaseMessage:
        fields = _as_dict(message)
        edited = _DICTS.edit(fields, texts)
        dropped = fields.keys() - edited.keys()
        extras = {k: v for k, v in message.additional_kwargs.items() if k not in dropped}
        return message.model_copy(
            update={"content": edited["content"], "additional_kwargs": extras}
        )

    def note(self, text: str) -> BaseMessage:
        return HumanMessage(text)

    def reply(self, text: str) -> BaseMessage:
        return AIMessage(text)

    def prepend(self, message: BaseMessage, text: str) -> BaseMessage:
        content = _DICTS.prepend(_as_dict(message), text)["content"]
        return message.model_copy(update={"content": content})

    def receipt(self, message: BaseMessage) -> object:
        return message.response_metadata.get(RECEIPT)

    def result(self, message: BaseMessage, call: Part, text: str) -> BaseMessage:
        return ToolMessage(text, tool_call_id=call.call_id or "", name=call.name, status="error")


def _with_binding(parts: list[Part], reply: AIMessage) -> list[Part]:
    """Tell Claude's reasoning from others' where LangChain gives them the same type of block."""
    provider = reply.response_metadata.get("model_provider", "")
    for position, block in enumerate(reply.content):
        if provider.startswith("google"):
            parts[position] = replace(parts[position], bound=False)
        elif provider.startswith(("anthropic", "bedrock")) and isinstance(block, dict):
            # With `output_version="v1"`, redacted thinking is wrapped in a non-standard block.
            inner = block["value"] if block.get("type") == "non_standard" else block
            if inner.get("type") in ("reasoning", "redacted_thinking"):
                parts[position] = replace(parts[position], bound=True)
    return parts


def _as_dict(message: BaseMessage) -> dict[str, Any]:
    speaker, extras = role_of(message), message.additional_kwargs
    role = "user" if speaker in ("summary", "other") else speaker
    fields: dict[str, Any] = {"role": role, "content": message.content}
    if message.name:
        fields["name"] = message.name
    if extras.get("pinned"):
        fields["pinned"] = True
    if isinstance(message, ToolMessage):
        fields |= {"tool_call_id": message.tool_call_id, "status": message.status}
    elif isinstance(message, AIMessage):
        # Providers keep reasoning, and their own form of the calls, among the extras.
        fields = extras | fields
        if calls := [*message.tool_calls, *message.invalid_tool_calls]:
            fields |= {"tool_calls": calls, "function_call": None}
    return fields
