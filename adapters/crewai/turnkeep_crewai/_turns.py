"""A flow's messages as turns."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeGuard

from crewai.hooks import ToolCallHookContext

from turnkeep import Attachment, DataError, Draft, ThreadTurn, ValidationError
from turnkeep.kit import TurnPart, as_speaker, block_turns, follow_conversation, message_parts
from turnkeep_crewai._tool_calls import add_tool_calls
from turnkeep_crewai._values import decode, encode, is_plain_dict

Message = dict[str, Any]

_ROLES = ("user", "assistant", "system", "tool")
_NOTE = "note"


class Origin(NamedTuple):
    """When a message from another store was said, and whether it can be the user's own."""

    said_at: datetime
    is_own: bool = True


class Authorship(NamedTuple):
    """Which of the new messages with the role `user` are the user's own words."""

    all: bool = False
    latest: str | None = None
    """Where not all are, the text of the one that is."""
    copies: bool = False
    """Whether the others in a first save are the user's too, copied and not to be extracted."""
    origins: Sequence[Origin] = ()
    """One for each message, if they were not said just now."""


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
    texts = ["\n".join(_texts(message)) for message in messages]
    edited = _edited(stored, messages, texts)
    said = {texts[i]: "user" for i in edited}
    said |= {turn.content: turn.role for turn in stored if turn.role in ("user", _NOTE)}
    usual = "user" if authorship.all or (authorship.copies and not known) else _NOTE
    defaults = _defaults() if typed else {}
    origins = authorship.origins or [Origin(datetime.now(UTC))] * len(messages)
    turns = []
    for message, text, origin in zip(messages, texts, origins, strict=True):
        role = message["role"] if message["role"] in _ROLES else _NOTE
        if role == "user" and text != authorship.latest:
            role = said.get(text, usual if origin.is_own else _NOTE)
        implied = defaults | {"role": role, "content": text}
        rest = {k: v for k, v in sorted(message.items()) if k not in implied or v != implied[k]}
        rest = originals.get(repr(rest), rest) if originals else rest
        turns.append((role, text, rest or None))
    found = draft.match(turns, known)

    # Following may read the whole log, which a run that only appends must not pay for.
    heard: set[str] = set()
    if known and (authorship.all or found[: len(known)] != known):
        before = [(turn.role, turn.content) for turn in stored]
        follow_conversation(draft, _transcript(before), _transcript(turn[:2] for turn in turns))
        if any(ref is None and turn[0] == "user" for ref, turn in zip(found, turns, strict=True)):
            heard = {turn.content for turn in draft.log() if turn.role == "user"}

    def add(i: int) -> str:
        role, text, payload = turns[i]
        is_copy = not (known or authorship.all)
        return found[i] or draft.add(
            role,
            text,
            payload,
            # Words that are extracted again would bring back a fact that has been replaced.
            extract=text == authorship.latest or not (is_copy or text in heard),
            # An edit keeps its message's date, or it would outrank what was said since.
            occurred_at=stored[i].occurred_at if i in edited else origins[i].said_at,
            speaker=draft.speaker_named(as_speaker(messages[i].get("name"))),
            parts=_parts(messages[i]),
        )

    reply = max((i + 1 for i, turn in enumerate(turns) if turn[0] == "user"), default=0)
    appended = {text for role, text, _ in turns[reply:] if role == "tool"}
    refs = [add(i) for i in range(reply)]
    add_tool_calls(draft, (call for call in calls if call.tool_result not in appended))
    refs += [add(i) for i in range(reply, len(turns))]
    if refs[: len(known)] != known:
        draft.follow(known, refs)
    return refs


def block_question(draft: Draft, text: str | None) -> None:
    """Keep a question out of memory, if it is stored and nothing has answered it."""
    said = [turn for turn in draft.log() if turn.role in ("user", "assistant", "tool")]
    block_turns(draft, (t.ref for t in said[-1:] if (t.role, t.content) == ("user", text)))


def _parts(message: Message) -> list[TurnPart]:
    files: Any = message.get("files")
    names = files if is_plain_dict(files) else ()
    return [*message_parts(message), *(Attachment(name=name) for name in names)]


def _edited(stored: list[ThreadTurn], messages: list[Message], texts: list[str]) -> set[int]:
    """Return where the user's own words were rewritten, in a list that has kept its shape."""
    roles = ["user" if turn.role == _NOTE else turn.role for turn in stored]
    if roles != [message["role"] for message in messages[: len(stored)]]:
        return set()
    kept = set(texts)
    return {i for i, turn in enumerate(stored) if turn.role == "user" and turn.content not in kept}


def _transcript(turns: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the turns for `follow_conversation`, to which a note is a summary and not an edit."""
    return [("summary" if role == _NOTE else role, text) for role, text in turns]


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
