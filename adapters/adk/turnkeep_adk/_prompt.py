"""Shows the contents of ADK's requests to a budget."""

import json
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.genai import types
from google.genai.types import Content

from turnkeep import ValidationError
from turnkeep.context import Codec, Part, media_tokens
from turnkeep_adk._compat import instruction_contents
from turnkeep_adk._events import METADATA_KEY

_Side = Literal["user", "note", "assistant"]

_json = partial(json.dumps, ensure_ascii=False, default=str)


class MessageCodec(Codec[Content]):
    """Pass this as `codec=` to `Budget.fit` and `Budget.count`, for a list of `Content`s."""

    _binds_thoughts = False

    def describe(self, message: Content) -> Sequence[Part]:
        if not isinstance(message, Content):
            raise ValidationError(f"it is a {type(message).__name__}, not a Content")
        side = self._side(message)
        return [self._describe(part, side) for part in message.parts or ()]

    def _side(self, message: Content) -> _Side:
        return "assistant" if message.role in ("model", "assistant") else "user"

    def _describe(self, part: types.Part, side: _Side) -> Part:
        if call := part.function_call:
            return Part("call", _json(call.args or {}), call_id=call.id, name=call.name or "")
        if result := part.function_response:
            response = result.response or {}
            value = response["result"] if [*response] == ["result"] else response
            return Part(
                "result",
                value if isinstance(value, str) else _json(value),
                call_id=result.id,
                name=result.name or "",
                error="error" in response,
                **_media(result.parts or ()),
            )
        if part.thought and side == "assistant":
            return Part("reasoning", part.text or "", bound=self._binds_thoughts)
        if part.text is not None:
            return Part(side, part.text)
        if part.inline_data or part.file_data:
            return Part("reasoning" if side == "assistant" else side, **_media([part]))
        # Code, its output and the provider's own tools.
        text = part.model_dump_json(exclude_none=True, exclude={"thought_signature"})
        return Part("reasoning" if side == "assistant" else "note", text)

    def edit(self, message: Content, texts: Mapping[int, str | None]) -> Content:
        parts = []
        for i, part in enumerate(message.parts or ()):
            if i not in texts:
                parts.append(part)
            elif (text := texts[i]) is not None:
                parts.append(_with_text(part, text))
        return Content(role=message.role, parts=parts)

    def prepend(self, message: Content, text: str) -> Content:
        # In the same part as the user's words, where a guardrail that reads one part looks.
        for i, part in enumerate(message.parts or ()):
            if part.text:
                return self.edit(message, {i: f"{text}\n\n{part.text}"})
        return Content(role=message.role, parts=[types.Part(text=text), *(message.parts or ())])

    def note(self, text: str) -> Content:
        return Content(role="user", parts=[types.Part(text=text)])

    def reply(self, text: str) -> Content:
        return Content(role="model", parts=[types.Part(text=text)])

    def result(self, message: Content, call: Part, text: str) -> Content:
        result = types.FunctionResponse(id=call.call_id, name=call.name, response={"error": text})
        return Content(role="user", parts=[types.Part(function_response=result)])

    def finish(self, messages: list[Content]) -> list[Content]:
        # Gemini wants all the results of one reply in one content.
        merged: list[Content] = []
        for message in messages:
            if merged and _is_results(message) and _is_results(merged[-1]):
                parts = [*(merged.pop().parts or ()), *(message.parts or ())]
                merged.append(Content(role="user", parts=parts))
            else:
                merged.append(message)
        return merged


class RequestCodec(MessageCodec):
    """Knows what a request's contents have lost of their events: authors and receipts.

    `events` are those that the agent may see. Contents are copies, and are matched by their parts.
    """

    def __init__(self, request: LlmRequest, events: Sequence[Event], agent_name: str) -> None:
        self._binds_thoughts = "claude" in (request.model or "").lower()
        self._instructions = set(map(id, instruction_contents(request)))
        self._said: set[Hashable] = set()
        replies: defaultdict[Hashable, list[int]] = defaultdict(list)
        for position, event in enumerate(events):
            if event.author == "user":
                self._said.update(map(_key, _parts(event)[:1]))
            elif event.author == agent_name:
                for key in set(map(_key, _parts(event))):
                    replies[key].append(position)

        # From the end, since compaction leaves out the start and a model repeats itself.
        self._receipts: dict[int, object] = {}
        end = len(events)
        for content in reversed(request.contents):
            if content.role == "model" and content.parts:
                positions = replies[_key(content.parts[0])]
                while positions and positions[-1] >= end:
                    positions.pop()
                if positions:
                    end = positions.pop()
                    metadata = events[end].custom_metadata or {}
                    self._receipts[id(content)] = metadata.get(METADATA_KEY)

    def describe(self, message: Content) -> Sequence[Part]:
        parts = super().describe(message)
        is_pinned = id(message) in self._instructions
        return [replace(part, pinned=True) for part in parts] if is_pinned else parts

    def _side(self, message: Content) -> _Side:
        # Instructions, preloaded memory and other agents' words are sent in the user's role too.
        side = super()._side(message)
        is_added = side == "user" and message.parts and _key(message.parts[0]) not in self._said
        return "note" if is_added else side

    def receipt(self, message: Content) -> object:
        return self._receipts.get(id(message))


def _parts(event: Event) -> list[types.Part]:
    return (event.content and event.content.parts) or []


def _key(part: types.Part) -> Hashable:
    return part.text, part.thought_signature, part.function_call and part.function_call.name


def _is_results(message: Content) -> bool:
    return bool(message.parts and message.parts[-1].function_response)


def _media(parts: Sequence[types.Part | types.FunctionResponsePart]) -> dict[str, Any]:
    """Return the `tokens` and `files` of a `Part` that holds these attachments."""
    files: list[tuple[str | None, bytes | str]] = []
    for part in parts:
        if blob := part.inline_data:
            files.append((blob.mime_type, blob.data or b""))
        elif link := part.file_data:
            files.append((link.mime_type, link.file_uri or ""))
    tokens = sum(media_tokens(kind or "file", data=data) for kind, data in files)
    return {"tokens": tokens, "files": tuple(data for _, data in files)}


def _with_text(part: types.Part, text: str) -> types.Part:
    """Return a part with other text, and the same signature and files."""
    if result := part.function_response:
        shortened = result.model_copy(update={"response": {"result": text}})
        return part.model_copy(update={"function_response": shortened})
    if part.executable_code or part.code_execution_result:
        return types.Part(text=text)
    return part if part.text is None else part.model_copy(update={"text": text})
