"""Pydantic AI's messages and records, to and from what a thread stores.

A response is one turn. A request is one turn for each part that says something, because it can hold
the system prompt, tool results and the user's words at once. The text is cut out of the message's
JSON, and each cut is noted as `[path, turn, start, stop, is_json]`, so nothing is stored twice.
"""

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

import pydantic
from pydantic_ai.conversation_store import ConversationRecord
from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    CompactionPart,
    FilePart,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    RetryFeedbackPart,
    SpeechPart,
    SystemPromptPart,
    TextPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import to_jsonable_python

from turnkeep import Attachment, DataError, ToolCall, ToolResult, ValidationError
from turnkeep.kit import TextSpans, TurnPart, paste_text

T = TypeVar("T")

# A list, because a dataclass cannot be given a config.
_RECORDS = pydantic.TypeAdapter(
    list[ConversationRecord],
    config=pydantic.ConfigDict(defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"),
)
_FILE_KINDS = ("binary", "uploaded-file", "image-url", "audio-url", "video-url", "document-url")
_ROLES: dict[type, str] = {
    SystemPromptPart: "system",
    UserPromptPart: "user",
    SpeechPart: "user",
    ToolReturnPart: "tool",
    RetryFeedbackPart: "feedback",
    CompactionPart: "summary",
}


@dataclass(repr=False)
class TranscriptLine:
    """One turn of the transcript."""

    role: str
    occurred_at: datetime | None
    content: TextSpans = field(default_factory=TextSpans)
    extract: bool = True
    is_copy: bool = False
    parts: list[TurnPart] = field(default_factory=list)


def split(
    message: ModelMessage, *, from_tools: Collection[int] = ()
) -> tuple[dict[str, Any], list[TranscriptLine]]:
    """Return a message's JSON without its text, and the turns that hold the text.

    `from_tools` are the positions of prompt parts that a tool wrote.
    """
    rest = _without_defaults(_dump(ModelMessagesTypeAdapter, message, "message"), message)
    rest["parts"] = list(map(_without_defaults, rest["parts"], message.parts))
    if isinstance(message, ModelResponse):
        return rest, [_cut_response(message, rest)]
    role = "tool" if message.state == "interrupted" else "system"
    lines = [*_cut_request(message, rest, from_tools)] or [TranscriptLine(role, message.timestamp)]
    # Only the last turn has a payload, so a file's bytes would be stored again with any other.
    for line in lines[:-1]:
        files = [part for part in line.parts if isinstance(part, Attachment) and part.data]
        line.parts = [part for part in line.parts if part not in files]
        lines[-1].parts += files
    return rest, lines


def _parts_of(part: object, fields: dict[str, Any]) -> Iterator[TurnPart]:
    """Yield the calls, results and files in a message's part, given its JSON before any cut."""
    content = fields.get("audio" if isinstance(part, SpeechPart) else "content")
    items: list[Any] = content if isinstance(content, list) else [content]
    has_files = isinstance(part, UserPromptPart | FilePart | SpeechPart)
    if isinstance(part, BaseToolCallPart):
        yield ToolCall(id=part.tool_call_id, name=part.tool_name, arguments=fields.get("args"))
    elif isinstance(part, BaseToolReturnPart):
        if has_files := bool(part.files):
            others = [item for item in items if not _is_file(item)]
            content = "\n".join(others) if all(isinstance(o, str) for o in others) else others
        failed = part.outcome != "success"
        yield ToolResult(
            call_id=part.tool_call_id, name=part.tool_name, output=content, failed=failed
        )
    for file in filter(_is_file, items if has_files else ()):
        where = {"url": file.get("url"), "data": file.get("data"), "name": file.get("file_id")}
        yield Attachment(media_type=file.get("media_type"), **where)


def _is_file(item: Any) -> bool:
    return isinstance(item, dict) and item.get("kind") in _FILE_KINDS


def _cut_response(response: ModelResponse, rest: dict[str, Any]) -> TranscriptLine:
    line = TranscriptLine("assistant", response.timestamp)
    for i, part in enumerate(response.parts):
        line.parts += _parts_of(part, rest["parts"][i])
        if isinstance(part, TextPart):
            line.content.cut(rest, ["parts", i, "content"])
        elif isinstance(part, SpeechPart) and part.transcript:
            line.content.cut(rest, ["parts", i, "transcript"])
        elif isinstance(part, BaseToolCallPart):
            rest["parts"][i].setdefault("args")
            line.content.cut(rest, ["parts", i, "args"], before=f"{part.tool_name}(", after=")")
    return line


def _cut_request(
    request: ModelRequest, rest: dict[str, Any], from_tools: Collection[int]
) -> Iterator[TranscriptLine]:
    for i, (part, fields) in enumerate(zip(request.parts, rest["parts"], strict=True)):
        role = next((role for kind, role in _ROLES.items() if isinstance(part, kind)), None)
        if role is None:
            continue
        said_at = getattr(part, "timestamp", request.timestamp)
        line = TranscriptLine("tool" if i in from_tools else role, said_at)
        line.parts += _parts_of(part, fields)
        name = "transcript" if isinstance(part, SpeechPart) else "content"
        has_items = isinstance(part, UserPromptPart) or (
            isinstance(part, ToolReturnPart) and part.files
        )
        if isinstance(content := fields.get(name), list) and has_items:
            for j, item in enumerate(content):
                if isinstance(item, str):
                    line.content.cut(rest, ["parts", i, name, j])
                elif _is_plain_text(item):
                    line.content.cut(rest, ["parts", i, name, j, "content"])
        elif isinstance(content, str) or (content is not None and not has_items):
            line.content.cut(rest, ["parts", i, name])
        yield line


def cuts_of(lines: Sequence[TranscriptLine]) -> list[list[Any]]:
    return [[path, i, *span] for i, line in enumerate(lines) for path, *span in line.content.spans]


def join(rest: dict[str, Any], texts: Sequence[str], cuts: list[list[Any]]) -> ModelMessage:
    """Undo `split`, given the text of each line. `rest` is used up."""
    for path, line, *span in cuts:
        paste_text(rest, texts[line], [(path, *span)])
    return _load(ModelMessagesTypeAdapter, rest, "message")


def dump_record(record: ConversationRecord) -> bytes:
    return to_json(_dump(_RECORDS, record, "conversation")).encode("utf-8", "surrogatepass")


def load_record(data: bytes) -> ConversationRecord:
    return _load(_RECORDS, json.loads(data.decode("utf-8", "surrogatepass")), "conversation")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _is_plain_text(item: Any) -> bool:
    # Metadata marks text that the application added, which is not the user's.
    return (
        isinstance(item, dict) and item.get("kind") == "text-content" and not item.get("metadata")
    )


def _without_defaults(data: dict[str, Any], source: object) -> dict[str, Any]:
    """Drop the fields that are None by default. Pydantic's own options also reach users' values."""
    kind = type(source)
    return {k: v for k, v in data.items() if v is not None or getattr(kind, k, ...) is not None}


def _dump(adapter: pydantic.TypeAdapter[list[T]], value: T, what: str) -> dict[str, Any]:
    # Pydantic's warnings and errors quote the value, and its errors have no path.
    try:
        data: dict[str, Any] = adapter.dump_python([value], mode="json", warnings=False)[0]
    except ValueError:
        path, culprit = _find_unserialisable(value, what, frozenset())
        raise ValidationError(
            f"{path} is of type {type(culprit).__name__}, and Pydantic AI cannot serialise it"
        ) from None
    return data


def _find_unserialisable(value: Any, path: str, parents: frozenset[int]) -> tuple[str, Any]:
    children: dict[str, Any] = {}
    if isinstance(value, dict):
        children = {f"[{key!r:.60}]": child for key, child in value.items()}
    elif isinstance(value, list | tuple):
        children = {f"[{i}]": child for i, child in enumerate(value)}
    elif isinstance(value, pydantic.BaseModel) or hasattr(value, "__dataclass_fields__"):
        children = {f".{name}": child for name, child in getattr(value, "__dict__", {}).items()}
    if id(value) not in parents and len(parents) < 20:
        for step, child in children.items():
            try:
                to_jsonable_python(child, bytes_mode="base64")
            except ValueError:
                return _find_unserialisable(child, path + step, parents | {id(value)})
    return path, value


def _load(adapter: pydantic.TypeAdapter[list[T]], data: Any, what: str) -> T:
    try:
        return adapter.validate_python([data])[0]
    except pydantic.ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"][1:]))
        raise DataError(
            f"A {what} does not fit this version of Pydantic AI, at {where!r}."
        ) from None
