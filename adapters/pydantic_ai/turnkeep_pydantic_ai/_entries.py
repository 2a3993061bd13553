"""A conversation's entries as turns of a thread.

An entry's last turn has the entry's id as its ref, and a payload of:

- `parent`: the id of the entry before it
- `lines`: how many turns it has; the earlier ones have the refs `id#0`, `id#1` and so on
- `message` and `cuts`: the message's JSON without its text, and where that goes, as in `_turns`
- `instructions`: the key of the record that holds them, since every request repeats them
"""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any, NamedTuple

from pydantic_ai import RunContext
from pydantic_ai.conversation_store import ConversationEntry
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolReturnPart,
    UserPromptPart,
)

from turnkeep import DataError, Draft, ThreadTurn, ValidationError, View
from turnkeep.kit import follow_conversation
from turnkeep_pydantic_ai import _turns
from turnkeep_pydantic_ai._compat import copy_message


class Authorship(NamedTuple):
    """What is known of the prompts in one write."""

    prompted: bool = True
    """Whether the run that made them may have had a prompt."""
    caller: RunContext[Any] | None = None
    """The tool call that started that run, if it is a sub-agent's."""
    refused: bool = False
    """Whether the application stopped that run before the model answered."""
    speaker: str | None = None
    """Who said them, if it was not the user who owns the conversation."""
    copied: bool = False
    """Whether they were said in another conversation, and so are not to be learnt again."""


class Line(NamedTuple):
    """A turn of a history. A rewritten history's copy of one has the same `said` and a new ref."""

    ref: str
    role: str
    text: str
    occurred_at: datetime | None

    @property
    def said(self) -> object:
        return (self.occurred_at, self.text) if self.occurred_at else self.ref


class Export(NamedTuple):
    """The turns and records of a history, to copy into a fork's thread."""

    turns: list[ThreadTurn]
    records: dict[str, Any]

    def add_to(self, draft: Draft) -> None:
        for turn in self.turns:
            draft.add(
                turn.role,
                turn.content,
                turn.payload,
                extract=False,
                ref=turn.ref,
                occurred_at=turn.occurred_at,
                speaker=turn.speaker,
                parts=turn.parts,
            )
        for key, value in self.records.items():
            draft.put(key, value)


def read(view: View, head_id: str, limit: int | None) -> list[ConversationEntry]:
    """Return new copies of the last `limit` entries up to `head_id`, or raise `DataError`."""
    return [
        ConversationEntry(
            id=entry.id, parent_id=entry.parent_id, message=copy_message(entry.message)
        )
        for entry in _chain(view, head_id, limit)
    ]


def export(view: View, head_id: str) -> Export:
    """Return the history up to `head_id` as it is stored."""
    copy, keys = Export([], {}), set()
    for entry in _chain(view, head_id, None):
        turns, payload = _stored(view, entry.id)
        copy.turns.extend(turns)
        keys.add(payload.get("instructions"))
    copy.records.update(view.get_many(filter(None, keys)))
    return copy


def follow(
    draft: Draft, old_head: str | None, base: str | None, added: list[Line], *, rewound: bool
) -> None:
    """Take memory and the current chat from one history to that of `base` and the `added` turns."""
    before, now = _transcript(draft, old_head), _transcript(draft, base) + added
    old, new = ([(line.role, line.text) for line in lines] for lines in (before, now))
    follow_conversation(draft, old, new, rewound=rewound)
    originals = {_line(turn).said: turn.ref for turn in reversed(draft.log())}
    old_refs, refs = ([originals.get(t.said, t.ref) for t in lines] for lines in (before, now))
    draft.follow(old_refs, refs, rewound=rewound)


def _transcript(view: View, head_id: str | None) -> list[Line]:
    entries = _chain(view, head_id, None) if head_id else []
    return [_line(turn) for entry in entries for turn in _stored(view, entry.id)[0]]


def _line(turn: ThreadTurn) -> Line:
    return Line(turn.ref, turn.role, turn.content, turn.occurred_at)


def add(
    draft: Draft, entries: Sequence[ConversationEntry], authorship: Authorship, *, rewrites: bool
) -> list[Line]:
    """Add new entries, and return their turns. `rewrites` says that some may be copies."""
    # A copy of a prompt keeps its timestamp and its words.
    stored = {(t.occurred_at, t.content): t.role for t in draft.log()} if rewrites else {}
    by_id, added = {entry.id: entry for entry in entries}, []
    for entry, following in zip_longest(entries, entries[1:]):
        from_tools = _prompts_after_results(entry.message)
        if from_tools and authorship.prompted and _opens_run(draft, entry, by_id):
            from_tools.pop()
        rest, lines = _turns.split(entry.message, from_tools=from_tools)
        is_refused = _is_refusal(following.message) if following else authorship.refused
        for line in lines:
            at, text = line.occurred_at, line.content.text
            line.occurred_at = at = at if at is None or at.tzinfo else at.replace(tzinfo=UTC)
            copied_role = stored.get((at, text)) if at else None
            # A tool may hand the user's own prompt on, but anything else is a model's words.
            is_delegated = authorship.caller is not None and text != authorship.caller.prompt
            if line.role == "user" and (copied_role == "prompt" or is_delegated):
                line.role = "prompt"
            line.extract = not (
                copied_role or authorship.copied or is_refused or authorship.speaker
            )
            if line.role == "user" and is_refused:
                draft.put(_refusal_key(text), b"")
            elif line.role == "user" and entry.message.run_id is None and line.extract:
                # A web client keeps a refused prompt, and sends it as history past the guardrail.
                line.extract = draft.get(_refusal_key(text)) is None
            line.is_copy = copied_role is not None
        refs = _add(draft, entry, rest, lines, authorship.speaker)
        added += [
            Line(ref, line.role, line.content.text, line.occurred_at)
            for ref, line in zip(refs, lines, strict=True)
        ]
    return added


def _refusal_key(text: str) -> str:
    return f"refused/{_turns.digest(text)}"


def _is_refusal(message: ModelMessage) -> bool:
    """Whether a run made this response with no model, as a guardrail's `SkipModelRequest` does."""
    return isinstance(message, ModelResponse) and bool(message.run_id) and not message.model_name


def _prompts_after_results(message: ModelMessage) -> list[int]:
    """Return where a request has `UserPromptPart`s that follow tool results.

    These are the `content` of a `ToolReturn`, except that a run which answers deferred calls puts
    its prompt last.
    """
    places, follows = [], False
    for i, part in enumerate(message.parts):
        follows = follows or isinstance(part, ToolReturnPart)
        if follows and isinstance(part, UserPromptPart):
            places.append(i)
    return places


def _opens_run(view: View, entry: ConversationEntry, new: dict[str, ConversationEntry]) -> bool:
    if entry.parent_id is None or entry.message.run_id is None:
        return True
    try:
        parent = new.get(entry.parent_id) or _entry(view, entry.parent_id)
    except DataError:
        return True  # It is being copied from another thread, in this commit.
    return parent.message.run_id != entry.message.run_id


def _add(
    draft: Draft,
    entry: ConversationEntry,
    rest: dict[str, Any],
    lines: list[_turns.TranscriptLine],
    speaker: str | None,
) -> list[str]:
    payload: dict[str, Any] = {
        "parent": entry.parent_id,
        "lines": len(lines),
        "message": rest,
        "cuts": _turns.cuts_of(lines),
    }
    instructions = rest.pop("instructions", None)
    if instructions is not None:
        key = payload["instructions"] = f"instructions/{_turns.digest(instructions)}"
        if draft.get(key) is None:
            draft.put(key, instructions)

    def add_line(line: _turns.TranscriptLine, ref: str, payload: Any) -> None:
        draft.add(
            line.role,
            line.content.text,
            payload,
            extract=line.extract,
            ref=ref,
            occurred_at=line.occurred_at,
            speaker=speaker,
            parts=line.parts,
            aside=line.is_copy,
        )

    refs = [f"{entry.id}#{i}" for i in range(len(lines) - 1)]
    for line, ref in zip(lines, refs, strict=False):
        add_line(line, ref, None)
    try:
        add_line(lines[-1], entry.id, payload)
    except ValidationError:
        # Pydantic AI allows deeper nesting than a payload does.
        add_line(lines[-1], entry.id, payload | {"message": _turns.to_json(rest)})
    # The next load then has nothing to fetch, and gets what a restart would.
    texts = [line.content.text for line in lines]
    stored_payload = json.loads(_turns.to_json(payload))
    try:
        draft.memo[entry.id] = _build(entry.id, stored_payload, texts, instructions)
    except DataError as error:
        raise ValidationError(f"{error} It could not be loaded again, so it is refused.") from None
    return [*refs, entry.id]


def _chain(view: View, head_id: str, limit: int | None) -> list[ConversationEntry]:
    memo, fetch_all = view.memo, limit is None
    chain: dict[str, ConversationEntry] = {}
    entry_id: str | None = head_id
    while entry_id is not None and len(chain) != limit:
        if entry_id in chain:
            raise DataError("A stored conversation's entries form a loop.")
        if (entry := memo.get(entry_id)) is None:
            if fetch_all:
                view.log()
                fetch_all = False
            entry = _entry(view, entry_id)
        chain[entry_id] = entry
        entry_id = entry.parent_id
    return list(reversed(chain.values()))


def _entry(view: View, entry_id: str) -> ConversationEntry:
    entry: ConversationEntry | None = view.memo.get(entry_id)
    if entry is None:
        turns, payload = _stored(view, entry_id)
        instructions = None
        if key := payload.get("instructions"):
            instructions = view.memo[key,] = view.memo.get((key,)) or view.get(key)
        texts = [turn.content for turn in turns]
        entry = view.memo[entry_id] = _build(entry_id, payload, texts, instructions)
    return entry


def _stored(view: View, entry_id: str) -> tuple[list[ThreadTurn], dict[str, Any]]:
    [last] = view.turns([entry_id])
    if not isinstance(payload := last.payload, dict) or "cuts" not in payload:
        raise DataError("A stored turn is not a Pydantic AI entry.")
    return [*view.turns([f"{entry_id}#{i}" for i in range(payload["lines"] - 1)]), last], payload


def _build(
    entry_id: str, payload: dict[str, Any], texts: Iterable[str], instructions: str | None
) -> ConversationEntry:
    rest = payload["message"]
    rest = json.loads(rest) if isinstance(rest, str) else rest
    message = _turns.join(rest, list(texts), payload["cuts"])
    if isinstance(message, ModelRequest):
        message.instructions = instructions
    return ConversationEntry(id=entry_id, parent_id=payload["parent"], message=message)
