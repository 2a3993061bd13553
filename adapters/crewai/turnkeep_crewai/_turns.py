"""A flow's messages as turns."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeGuard

from crewai.hooks import ToolCallHookContext

from turnkeep import DataError, Draft, ThreadTurn, ValidationError
from turnkeep_crewai._tool_calls import add_tool_calls
from turnkeep_crewai._values import decode, encode, is_plain_dict

Message = dict[str, Any]

_ROLES = ("user", "assistant", "system", "tool")
_NOTE = "note"


class Authorship(NamedTuple):
    """Which of the new messages with the role `user` are the user's own words."""

    all: bool = False
    latest: str | None = None
    """Where not all are, the text of the one that is."""
    copies: bool = False
    """Whether the others in a first save are the user's too, copied and not to be extracted."""


def _defaults() -> Message:
    """Return what a `ConversationMessage` adds to a bare dict when a state is restored."""
    return {"name": None, "tool_call_id": None, "tool_calls": None, "files": None, "metadata": {}}


def is_transcript(messages: Any) -> TypeGuard[list[Message]]:
    return (
        isinstance(messages, list)
        and bool(messages)
        and all(is_plain_dict(m) and isinstance(m.get("role"), str) for m in messages)
        and all("content" in m for m in messages)
    )


def store(
    draft: Draft,
    messages: list[Message],
    known: list[str],
    authorship: Authorship,
    calls: list[ToolCallHookContext],
    *,
    typed: bool,
) -> list[str]:
    """Return a ref for each message, adding the turns that `known` lacks.

    The agents' `calls` go to history alone, before the answer that they led to.
    """
    stored = draft.turns(known)
    originals = _original_payloads(stored)
    said = {turn.content: turn.role for turn in stored if turn.role in ("user", _NOTE)}
    usual = "user" if authorship.all or (authorship.copies and not known) else _NOTE
    defaults = _defaults() if typed else {}
    turns = []
    for message in messages:
        text = "\n".join(_texts(message))
        role = message["role"] if message["role"] in _ROLES else _NOTE
        if role == "user" and text != authorship.latest:
            role = said.get(text, usual)
        implied = defaults | {"role": role, "content": text}
        rest = {k: v for k, v in sorted(message.items()) if k not in implied or v != implied[k]}
        rest = originals.get(repr(rest), rest) if originals else rest
        turns.append((role, text, rest or None))
    found = draft.match(turns, known)

    def add(i: int) -> str:
        role, text, payload = turns[i]
        extract = bool(known) or authorship.all or text == authorship.latest
        return found[i] or draft.add(role, text, payload, extract=extract)

    reply = max((i + 1 for i, turn in enumerate(turns) if turn[0] == "user"), default=0)
    appended = {text for role, text, _ in turns[reply:] if role == "tool"}
    refs = [add(i) for i in range(reply)]
    add_tool_calls(draft, (call for call in calls if call.tool_result not in appended))
    return refs + [add(i) for i in range(reply, len(turns))]


def _original_payloads(turns: list[ThreadTurn]) -> dict[str, Message]:
    """Return the payloads that hold a user's object, by the repr of how they are encoded today.

    Its class or our encoding may have changed since, and the message is still the same one.
    """
    originals = {}
    for turn in turns:
        if b'"class":' in turn.payload_json:
            with suppress(DataError, ValidationError):
                originals[repr(encode(decode(turn.payload), "message"))] = turn.payload
    return originals


def message(turn: ThreadTurn, *, typed: bool) -> Message:
    defaults = _defaults() if typed else {}
    return {"role": turn.role, "content": turn.content, **defaults, **(turn.payload or {})}


def _texts(message: Message) -> Iterator[str]:
    """Yield what a person would read of a message: its text, or else its tool calls."""
    content, calls = message["content"], message.get("tool_calls")
    if content and isinstance(content, str):
        yield content
    elif content and isinstance(content, list):
        blocks = (block.get("text") if isinstance(block, dict) else block for block in content)
        yield from (text for text in blocks if isinstance(text, str))
    elif isinstance(calls, list):
        for call in calls:
            if isinstance(call, dict) and isinstance(function := call.get("function"), dict):
                yield f"{function.get('name')}({function.get('arguments', '')})"
