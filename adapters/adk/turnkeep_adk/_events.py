"""ADK's events, to and from what a thread stores."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import pydantic
from google.adk.events import Event

from turnkeep import Attachment, DataError, ThreadTurn, ToolCall, ToolResult, ValidationError
from turnkeep.kit import TextSpans, TurnPart, paste_text

METADATA_KEY = "turnkeep"
"""The key in a reply's `custom_metadata` of its receipt, or of `BLOCKED`."""
BLOCKED = {"blocked": True}
"""Marks what a callback answered, or raised, before any model had seen the user's message."""


def dump(model: pydantic.BaseModel) -> dict[str, Any]:
    """Return the JSON that ADK's own services would store."""
    try:
        data: dict[str, Any] = json.loads(model.model_dump_json(exclude_none=True, warnings=False))
    except ValueError as error:
        raise ValidationError(f"ADK cannot serialise this event or state: {error}") from None
    return data


def load(data: dict[str, Any]) -> Event:
    try:
        return Event.model_validate(data)
    except pydantic.ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise DataError(f"An event does not fit this version of ADK, at {where!r}.") from None


def time_of(event: Event) -> datetime:
    try:
        return datetime.fromtimestamp(event.timestamp, UTC)
    except (OSError, OverflowError, ValueError):
        raise ValidationError("An event's timestamp must be in seconds since 1970") from None


def role_of(event: Event) -> str | None:
    """Return an event's role in history, or None if it says nothing, as a change of state does."""
    if event.actions.compaction:
        return "summary"
    if event.input_transcription or event.output_transcription:
        return "user" if event.input_transcription else "assistant"
    if not (event.content and event.content.parts):
        return None
    if any(part.function_response for part in event.content.parts):
        return "tool"
    if event.author == "user":
        # ADK gives a node its input as a user's message that has the node's path.
        return "prompt" if event.node_info.path else "user"
    return "prompt" if event.content.role == "user" else "assistant"


def split(data: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return a turn's content and payload, given an event's JSON, which is used up."""
    text = TextSpans()
    for name in ("input_transcription", "output_transcription"):
        if name in data:
            text.cut(data, [name, "text"])
    for path, part in _parts(data):
        if call := part.get("function_call"):
            path += ["function_call", "args"]
            text.cut(data, path, before=f"{call.get('name')}(", after=")")
        elif result := part.get("function_response"):
            # ADK wraps any result that is not a dict.
            wrapper = ["result"] if [*result.get("response", ())] == ["result"] else []
            text.cut(data, [*path, "function_response", "response", *wrapper])
        elif not part.get("thought"):
            text.cut(data, [*path, "text"])
    return text.text, {"event": data, "spans": text.spans}


def tool_parts(data: dict[str, Any]) -> Iterator[TurnPart]:
    """Yield the calls, results and files in an event's JSON."""
    for _, part in _parts(data):
        result = part.get("function_response", {})
        if call := part.get("function_call"):
            yield ToolCall(id=call.get("id"), name=call.get("name", ""), arguments=call.get("args"))
        elif result:
            response = result.get("response", {})
            yield ToolResult(
                call_id=result.get("id"),
                name=result.get("name"),
                output=response["result"] if [*response] == ["result"] else response,
                failed="error" in response,
            )
        for each in part, *result.get("parts", ()):
            if file := each.get("inline_data") or each.get("file_data"):
                yield Attachment(
                    media_type=file.get("mime_type"),
                    url=file.get("file_uri"),
                    data=file.get("data"),
                    name=file.get("display_name"),
                )


def join(turn: ThreadTurn) -> Event:
    """Undo `split`."""
    payload = turn.payload
    return load(paste_text(payload["event"], turn.content, payload["spans"]))


def _parts(data: dict[str, Any]) -> Iterator[tuple[list[str | int], dict[str, Any]]]:
    summary = data["actions"].get("compaction")
    path = ["actions", "compaction", "compacted_content"] if summary else ["content"]
    content = summary["compacted_content"] if summary else data.get("content", {})
    for i, part in enumerate(content.get("parts", ())):
        yield [*path, "parts", i], part


def asides(events: Mapping[str, Event]) -> set[str]:
    """Return the keys of the events of sub-agents that ran as tools, on a branch `name@call id`."""
    ids = {key: re.findall(r"@([^.]+)", e.branch) for key, e in events.items() if e.branch}
    calls = {c.id or "" for e in events.values() for c in e.get_function_calls()} if ids else set()
    nested = {key: events[key] for key, found in ids.items() if calls.intersection(found)}
    # A task's agent, whose scope is the id of its call, puts its questions to the user.
    return {
        key
        for key, e in nested.items()
        if e.isolation_scope not in calls or role_of(e) != "assistant" or e.get_function_calls()
    }


class Guardrails:
    """Finds the user's messages that a guardrail answered, and no model did, as events arrive."""

    def __init__(self) -> None:
        self._suspects: list[tuple[str, Event]] = []
        self._message: str | None = None
        # With no plugin to mark it: "model" is the author of a `before_run_callback`'s answer, and
        # an agent whose model leaves traces did not get this one from it.
        self._has_model = {"model"}

    def blocked_after(self, events: Mapping[str, Event]) -> set[str]:
        """Read the next events, and return the keys of all such messages so far."""
        suspects = self._suspects
        for key, event in events.items():
            if event.author == "user":
                self._message = key if role_of(event) == "user" else self._message
            elif _is_generated(event):
                self._has_model.add(event.author)
                while suspects and suspects[-1][0] == self._message:
                    suspects.pop()
                self._message = None
            elif self._message and (_mark(event) == BLOCKED or role_of(event) == "assistant"):
                suspects.append((self._message, event))
        return {key for key, e in suspects if e.author in self._has_model or _mark(e) == BLOCKED}


def _mark(event: Event) -> object:
    return (event.custom_metadata or {}).get(METADATA_KEY)


def _is_generated(event: Event) -> bool:
    has_traces = event.usage_metadata or event.finish_reason or event.model_version
    return bool(has_traces or event.live_session_id) or _mark(event) not in (None, BLOCKED)


def waiting_calls(active: Sequence[Event]) -> list[dict[str, Any]]:
    """Return the long-running calls since the user's last message that the client has to answer."""
    waiting: list[dict[str, Any]] = []
    answered: set[str | None] = set()
    for event in reversed(active):
        if event.author == "user":
            if role_of(event) == "user":
                break
            answered.update(result.id for result in event.get_function_responses())
        open_ids = (event.long_running_tool_ids or set()) - answered
        calls = (call for call in event.get_function_calls() if call.id in open_ids)
        waiting[:0] = ({"call_id": call.id, "name": call.name} for call in calls)
    return waiting
