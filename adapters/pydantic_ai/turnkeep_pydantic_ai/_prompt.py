"""Shows Pydantic AI's messages to a budget."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai import messages as m

from turnkeep import ValidationError
from turnkeep.context import Codec, Part, media_tokens
from turnkeep_pydantic_ai._notes import joined, with_note

RECEIPT = "turnkeep"
"""The key of a response's receipt in its `metadata`, which no provider is sent."""

# What these record stays in force, so a prompt must not lose them.
_STANDING = (m.InstructionBaselinePart, m.ToolAvailabilityDeltaPart, m.CapabilityLoadDeltaPart)
# Some providers get an error as `{"error": ...}`.
_ERROR_WRAPPER_TOKENS = 5


class MessageCodec(Codec[m.ModelMessage]):
    """Pass this as `codec=` to `Budget.fit` and `Budget.count`, for a list of `ModelMessage`s.

    A message with `metadata={"pinned": True}` is pinned.
    """

    def describe(self, message: m.ModelMessage) -> Sequence[Part]:
        if isinstance(message, m.ModelResponse):
            parts = [_response_part(part, message) for part in message.parts]
        elif isinstance(message, m.ModelRequest):
            parts = [self._request_part(part, message) for part in message.parts]
        else:
            raise ValidationError(f"it is a {type(message).__name__}, not a ModelMessage")
        if message.metadata and message.metadata.get("pinned") is True:
            return [replace(part, pinned=True) for part in parts]
        return parts

    def edit(self, message: m.ModelMessage, texts: Mapping[int, str | None]) -> m.ModelMessage:
        parts: list[Any] = []
        for i, part in enumerate(message.parts):
            if i not in texts:
                parts.append(part)
            elif (text := texts[i]) is not None:
                parts.append(_with_text(part, text))
        edited = copy(message)
        edited.parts = parts
        return edited

    def note(self, text: str) -> m.ModelMessage:
        return m.ModelRequest([m.UserPromptPart(text)])

    def reply(self, text: str) -> m.ModelMessage:
        return m.ModelResponse([m.TextPart(text)])

    def prepend(self, message: m.ModelMessage, text: str) -> m.ModelMessage:
        return joined(with_note(message, text))

    def receipt(self, message: m.ModelMessage) -> object:
        return (message.metadata or {}).get(RECEIPT)

    def result(self, message: m.ModelMessage, call: Part, text: str) -> m.ModelMessage:
        part = m.ToolReturnPart(call.name, text, call.call_id or "", outcome="failed")
        return m.ModelRequest([part])

    def _request_part(self, part: m.ModelRequestPart, request: m.ModelRequest) -> Part:
        match part:
            case m.UserPromptPart():
                text, tokens = _content(part.content)
                files = _files(part.content)
                if self._is_users(part, request):
                    return Part("user", text, tokens=tokens, files=files)
                return Part("note", text, tokens=tokens, files=files)
            case m.ToolReturnPart():
                is_error = part.outcome != "success"
                return Part(
                    "result",
                    # Text that is cut goes back into the part, which would wrap it a second time.
                    part.model_response_str(wrap_if_error=False),
                    call_id=part.tool_call_id,
                    name=part.tool_name,
                    tokens=_content(part.files)[1] + is_error * _ERROR_WRAPPER_TOKENS,
                    files=_files(part.files),
                    error=is_error,
                )
            case m.SystemPromptPart():
                return Part("system", part.content)
            case m.InstructionDeltaPart():
                return Part("system", part.render(), pinned=self._is_in_force(part))
            case m.SpeechPart():
                return Part("user", part.transcript or "", tokens=_content([part.audio])[1])
            case m.RetryFeedbackPart() | m.RetryPromptPart(tool_name=None):
                return Part("note", part.model_response())
            case m.RetryPromptPart(tool_name=str(name)):
                return self._request_part(_retried(part, name, part.model_response()), request)
            case m.CapabilityPart():
                text, tokens = _content(part.model_content())
                return Part("note", text, tokens=tokens)
            case m.CompactionPart():
                return Part("note", part.content or "")
        return Part("system", pinned=isinstance(part, _STANDING))

    def _is_users(self, prompt: m.UserPromptPart, request: m.ModelRequest) -> bool:
        # Beside tool results, a prompt is most often the `content` of a `ToolReturn`.
        return not any(isinstance(part, m.ToolReturnPart) for part in request.parts)

    def _is_in_force(self, delta: m.InstructionDeltaPart) -> bool:
        return True


class RunCodec(MessageCodec):
    """Knows what one message cannot show: where runs began, and which instructions are current."""

    def __init__(self, run_id: str | None, messages: Sequence[m.ModelMessage]) -> None:
        # The framework merges a run's prompt into the results that the last run left unanswered.
        self._first_requests: set[int] = set()
        request: m.ModelRequest | None = None
        for message in reversed(messages):
            if isinstance(message, m.ModelRequest):
                request = request or message
                continue
            if request and message.run_id != run_id:
                self._first_requests.add(id(request))
            request, run_id = None, message.run_id
        self._latest = {
            part.id: part
            for message in messages
            for part in message.parts
            if type(part) is m.InstructionDeltaPart
        }

    def _is_users(self, prompt: m.UserPromptPart, request: m.ModelRequest) -> bool:
        is_prompt = id(request) in self._first_requests and prompt is request.parts[-1]
        return is_prompt or super()._is_users(prompt, request)

    def _is_in_force(self, delta: m.InstructionDeltaPart) -> bool:
        return self._latest.get(delta.id) is delta

    def prepend(self, message: m.ModelMessage, text: str) -> m.ModelMessage:
        return with_note(message, text)


def _response_part(part: m.ModelResponsePart, response: m.ModelResponse) -> Part:
    match part:
        case m.TextPart():
            return Part("assistant", part.content)
        case m.ToolCallPart():
            return Part("call", _arguments(part), call_id=part.tool_call_id, name=part.tool_name)
        case m.NativeToolCallPart():
            return Part("reasoning", _arguments(part), name=part.tool_name)
        case m.NativeToolReturnPart():
            return Part("reasoning", part.model_response_str(), tokens=_content(part.files)[1])
        case m.ThinkingPart():
            # Redacted reasoning has only its signature.
            text = part.content or part.signature or ""
            is_claude = part.provider_name == "anthropic" or "claude" in (response.model_name or "")
            return Part("reasoning", text, bound=is_claude)
        case m.CompactionPart():
            return Part("reasoning", part.content or part.encrypted_content or "")
        case m.SpeechPart():
            return Part("reasoning", part.transcript or "", tokens=_content([part.audio])[1])
    return Part("reasoning", tokens=_content([part.content])[1])


def _retried(retry: m.RetryPromptPart, tool_name: str, text: str) -> m.ToolReturnPart:
    return m.ToolReturnPart(tool_name, text, retry.tool_call_id, outcome="retried")


def _arguments(call: m.BaseToolCallPart[Any]) -> str:
    return call.args if isinstance(call.args, str) else str(call.args or {})


def _items(content: Any) -> Sequence[Any]:
    return [content] if isinstance(content, str | m.TextContent) else content


def _content(content: Any) -> tuple[str, int]:
    """Return the text of some user content, and the cost of its files."""
    texts, tokens = [], 0
    for item in _items(content):
        if isinstance(item, str | m.TextContent):
            texts.append(item if isinstance(item, str) else item.content)
        elif isinstance(item, m.BinaryContent):
            tokens += media_tokens(item.media_type, data=item.data)
        elif isinstance(item, m.FileUrl):
            tokens += media_tokens(
                "image" if isinstance(item, m.ImageUrl) else "file", data=item.url
            )
        elif isinstance(item, m.UploadedFile):
            tokens += media_tokens(item.media_type)
    return "\n".join(texts), tokens


def _files(content: Any) -> tuple[str | bytes, ...]:
    fields = (getattr(i, name, None) for i in _items(content) for name in ("data", "file_id"))
    urls = (item.url for item in _items(content) if isinstance(item, m.FileUrl))
    return (*filter(None, fields), *urls)


def _with_text(part: Any, text: str) -> Any:
    """Return a part with other text and the same files."""
    if isinstance(part, m.TextPart):
        return replace(part, content=text, citations=None)
    if isinstance(part, m.ToolReturnPart):
        # A typed result would refuse text as its content.
        content = [text, *part.files] if part.files else text
        return m.ToolReturnPart(
            part.tool_name, content, part.tool_call_id, outcome=part.outcome, retry=part.retry
        )
    if isinstance(part, m.RetryPromptPart) and part.tool_name is not None:
        return _retried(part, part.tool_name, text)
    if isinstance(part, m.SpeechPart):
        return replace(part, transcript=text)
    whole = part.model_content() if isinstance(part, m.CapabilityPart) else part.content
    items = _items(whole) if isinstance(part, m.UserPromptPart | m.CapabilityPart) else ()
    files = [item for item in items if not isinstance(item, str | m.TextContent)]
    return m.UserPromptPart([text, *files] if files else text)
