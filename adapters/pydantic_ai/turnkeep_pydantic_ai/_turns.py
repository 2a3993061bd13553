"""Pydantic AI's messages and records, to and from what a thread stores.

A response is one turn. A request is one turn for each part that says something, because it can hold
the system prompt, tool results and the user's words at once. The text is cut out of the message's
JSON, and each cut is noted as `[path, turn, start, stop, is_json]`, so nothing is stored twice.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

import pydantic
from pydantic_ai.conversation_store import ConversationRecord
from pydantic_ai.messages import (
    BaseToolCallPart,
    CompactionPart,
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

from turnkeep import DataError, ValidationError

T = TypeVar("T")
Path = list[str | int]

# A list, because a dataclass cannot be given a config.
_RECORDS = pydantic.TypeAdapter(
    list[ConversationRecord],
    config=pydantic.ConfigDict(defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"),
)
_ROLES: dict[type, str] = {
    SystemPromptPart: "system",
    UserPromptPart: "user",
    SpeechPart: "user",
    ToolReturnPart: "tool",
    RetryFeedbackPart: "feedback",
    CompactionPart: "summary",
}


@dataclass(repr=False)
class Line:
    """One turn of the transcript."""

    role: str
    occurred_at: datetime | None
    text: str = ""


@dataclass(repr=False)
class Split:
    """A message as lines of a transcript, and the JSON that is left without their text."""

    rest: dict[str, Any]
    lines: list[Line] = field(default_factory=list)
    cuts: list[list[Any]] = field(default_factory=list)

    def cut(self, path: Path, before: str = "", after: str = "") -> None:
        """Move the value at `path` to the end of the last line."""
        holder, line = _holder(self.rest, path), self.lines[-1]
        if (value := holder[path[-1]]) is None:
            line.text += before + after
            return
        text = value if isinstance(value, str) else to_json(value)
        start = len(line.text) + len(before)
        self.cuts.append([path, len(self.lines) - 1, start, start + len(text), text is not value])
        line.text += before + text + after
        holder[path[-1]] = None

    def cut_texts(self, path: Path) -> None:
        """Move the text of a prompt or a result that may also hold files."""
        content = _holder(self.rest, path)[path[-1]]
        if isinstance(content, str):
            self.cut(path)
        for i, item in enumerate(content if isinstance(content, list) else ()):
            if isinstance(item, str):
                self.cut([*path, i], self.gap)
            elif _is_plain_text(item):
                self.cut([*path, i, "content"], self.gap)

    @property
    def gap(self) -> str:
        return "\n" if self.lines[-1].text else ""


def split(message: ModelMessage, *, from_tools: Collection[int] = ()) -> Split:
    """Take a message apart. `from_tools` are the places of prompt parts that a tool wrote."""
    rest = _without_defaults(_dump(ModelMessagesTypeAdapter, message, "message"), message)
    rest["parts"] = list(map(_without_defaults, rest["parts"], message.parts))
    result = Split(rest)
    if isinstance(message, ModelResponse):
        _split_response(message, result)
    else:
        _split_request(message, result, from_tools)
    return result


def _split_response(response: ModelResponse, result: Split) -> None:
    result.lines.append(Line("assistant", response.timestamp))
    for i, part in enumerate(response.parts):
        if isinstance(part, TextPart):
            result.cut(["parts", i, "content"], result.gap)
        elif isinstance(part, SpeechPart) and part.transcript:
            result.cut(["parts", i, "transcript"], result.gap)
        elif isinstance(part, BaseToolCallPart):
            result.rest["parts"][i].setdefault("args")
            result.cut(["parts", i, "args"], f"{result.gap}{part.tool_name}(", ")")


def _split_request(request: ModelRequest, result: Split, from_tools: Collection[int]) -> None:
    for i, part in enumerate(request.parts):
        role = next((role for kind, role in _ROLES.items() if isinstance(part, kind)), None)
        if role is None:
            continue
        said_at = getattr(part, "timestamp", request.timestamp)
        result.lines.append(Line("tool" if i in from_tools else role, said_at))
        name = "transcript" if isinstance(part, SpeechPart) else "content"
        if isinstance(part, UserPromptPart) or (isinstance(part, ToolReturnPart) and part.files):
            result.cut_texts(["parts", i, name])
        elif name in result.rest["parts"][i]:
            result.cut(["parts", i, name])
    if not result.lines:
        result.lines.append(
            Line("tool" if request.state == "interrupted" else "system", request.timestamp)
        )


def join(rest: dict[str, Any], texts: Sequence[str], cuts: list[list[Any]]) -> ModelMessage:
    """Undo `split`, given the text of each line. `rest` is used up."""
    for path, line, start, stop, is_json in cuts:
        text = texts[line][start:stop]
        _holder(rest, path)[path[-1]] = json.loads(text) if is_json else text
    return _load(ModelMessagesTypeAdapter, rest, "message")


def dump_record(record: ConversationRecord) -> bytes:
    return to_json(_dump(_RECORDS, record, "conversation")).encode("utf-8", "surrogatepass")


def load_record(data: bytes) -> ConversationRecord:
    return _load(_RECORDS, json.loads(data.decode("utf-8", "surrogatepass")), "conversation")


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _is_plain_text(item: Any) -> bool:
    # Metadata marks text that the application added, which is not the user's.
    return (
        isinstance(item, dict) and item.get("kind") == "text-content" and not item.get("metadata")
    )


def _holder(data: Any, path: Path) -> Any:
    for step in path[:-1]:
        data = data[step]
    return data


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
