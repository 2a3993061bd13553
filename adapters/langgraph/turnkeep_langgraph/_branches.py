"""Tells memory of the forks, rollbacks and deletions that checkpoints show.

An edit that keeps its message's id needs no checkpoint: `MessageTurns` sees it as it is saved.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.constants import START
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from turnkeep import DataError
from turnkeep.kit import follow_conversation
from turnkeep_langgraph import _ancestry, _transcripts
from turnkeep_langgraph._compat import (
    INPUT_PATH,
    NODE_PATH,
    DeltaSnapshot,
    TranscriptRef,
    TranscriptWrite,
)
from turnkeep_langgraph._input import MESSAGES
from turnkeep_langgraph._records import CheckpointRecords, StoredCheckpoint
from turnkeep_langgraph._shapes import as_list, id_of, is_message, is_pair, role_of, text_of


class Message(NamedTuple):
    id: str | None
    role: str
    text: str


def note_writes(records: CheckpointRecords, writes: Iterable[tuple[str, Any]]) -> None:
    for channel, value in writes:
        if channel == MESSAGES and RemoveMessage in map(type, as_list(value)):
            records.memo.has_removal = True


def note_end(records: CheckpointRecords, checkpoint_id: str, values: Mapping[str, Any]) -> None:
    """Remember how a root checkpoint's conversation ends, to see cheaply that the next one grew."""
    messages = values.get(channel_of(values))
    if isinstance(messages, list) and messages:
        records.memo.last_message = checkpoint_id, len(messages), id_of(messages[-1])


def drop_unfinished_edits(
    records: CheckpointRecords,
    parent: StoredCheckpoint,
    stored: StoredCheckpoint,
    values: Mapping[str, Any],
) -> None:
    """Go back to the wordings that the thread shows, when a new input discards a caller's writes.

    `update_state` stores its writes and then its checkpoint, and a process can die between them.
    """
    slots = [
        write.slot
        for write in records.writes("", parent.id)
        if write.channel == MESSAGES
        and not (NODE_PATH in write.task_path or write.task_path.endswith(INPUT_PATH))
    ]
    if not slots:
        return
    with suppress(DataError):
        edited = {message.id for message in _reduce(records.load(slots, parent.id))} - {None}
        for message in read(records, stored, values):
            if message.id in edited:
                records.turns.reinstate(HumanMessage(message.text, id=message.id))


def follow_fork(records: CheckpointRecords, left: StoredCheckpoint, now: list[Any]) -> None:
    """Follow the thread from the branch that ends at `left` to the conversation `now`."""
    _follow(records, load(records, left), list(map(_describe, now)), rewound=True)


def with_input(conversation: list[Any], values: Mapping[str, Any]) -> list[Any]:
    """Return a checkpoint's conversation as it will be once its input, if any, is applied."""
    given = values.get(START)
    if given is not None and not isinstance(given, list):
        fields = given if isinstance(given, Mapping) else getattr(given, "__dict__", {})
        given = fields.get(channel_of(fields))
    return _reduce([conversation, given])


def follow_step(
    records: CheckpointRecords,
    parent: StoredCheckpoint,
    stored: StoredCheckpoint,
    values: Mapping[str, Any],
    *,
    by_caller: bool,
) -> None:
    """Follow one step, or the caller's `update_state`, which may have removed messages."""
    if _only_grew(records, parent, stored, values):
        return
    with suppress(DataError):
        before, now = load(records, parent), read(records, stored, values)
        # Edits have been dealt with, and a list that has lost its start was trimmed or replaced.
        current = {message.id: message for message in now if message.id}
        before = [current.get(message.id or "", message) for message in before]
        if before[:1] == now[:1]:
            _follow(records, before, now, redacted=by_caller)


def _only_grew(
    records: CheckpointRecords,
    parent: StoredCheckpoint,
    stored: StoredCheckpoint,
    values: Mapping[str, Any],
) -> bool:
    memo, channel = records.memo, channel_of(values)
    if not isinstance(messages := values.get(channel), list):
        had_removal, memo.has_removal = memo.has_removal, False
        return not had_removal
    if parent.slots.get(channel) in (None, stored.slots[channel]):
        return True
    checkpoint_id, length, last_id = memo.last_message
    return (
        checkpoint_id == parent.id
        and length <= len(messages)
        and id_of(messages[length - 1]) == last_id
    )


def channel_of(values: Mapping[str, Any]) -> str:
    """Return the name of the conversation: `messages`, or else the longest list of messages."""
    if MESSAGES in values:
        return MESSAGES
    lengths = {n: len(v) for n, v in values.items() if type(v) is list and v and is_message(v[-1])}
    return max(lengths, key=lengths.__getitem__, default=MESSAGES)


def load(records: CheckpointRecords, stored: StoredCheckpoint) -> list[Message]:
    return list(map(_describe, load_items(records, stored)))


def read(
    records: CheckpointRecords, stored: StoredCheckpoint, values: Mapping[str, Any]
) -> list[Message]:
    return list(map(_describe, read_items(records, stored, values)))


def _describe(item: Any) -> Message:
    return Message(id_of(item), role_of(item), text_of(item))


def load_items(records: CheckpointRecords, stored: StoredCheckpoint) -> list[Any]:
    slots = {MESSAGES: stored.slots[MESSAGES]} if MESSAGES in stored.slots else stored.slots
    values = dict(zip(slots, records.load(slots.values(), stored.id), strict=True))
    return read_items(records, stored, values)


def read_items(
    records: CheckpointRecords, stored: StoredCheckpoint, values: Mapping[str, Any]
) -> list[Any]:
    """Return a checkpoint's conversation, from whichever kind of channel holds it."""
    channel = MESSAGES if MESSAGES in stored.versions else channel_of(values)
    value = values.get(channel)
    if isinstance(value, TranscriptRef):
        return _reduce(entry.value for entry in _transcripts.read(records, "", value).entries)
    if isinstance(value, TranscriptWrite):
        origin = value.parent_transcript_id if value.fork_seq == value.base else value.transcript_id
        shared = _transcripts.read(records, "", TranscriptRef(origin or "", value.base)).entries
        return _reduce(entry.value for entry in [*shared, *value.entries])
    if value is None and channel in stored.versions:
        history = _ancestry.history(records, stored, [channel])[channel]
        return _reduce([history.get("seed", []), *(write[2] for write in history["writes"])])
    return _reduce([value])


def _reduce(writes: Iterable[Any]) -> list[Any]:
    """Apply writes as `add_messages` would, but give no message a new id."""
    messages: dict[object, Any] = {}
    for write in writes:
        for item in as_list(write.value if isinstance(write, DeltaSnapshot) else write):
            if isinstance(item, RemoveMessage):
                messages = {} if item.id == REMOVE_ALL_MESSAGES else messages
                messages.pop(item.id, None)
            elif isinstance(item, str):
                messages[object()] = ("user", item)
            elif is_message(item) or is_pair(item):
                messages[id_of(item) or object()] = item
    return list(messages.values())


def _follow(
    records: CheckpointRecords, before: list[Message], now: list[Message], **how: bool
) -> None:
    # Only its id leads from a message to its speaker.
    have_ids, said_by = all(m.id for m in before + now if m.role == "user"), records.turns.said_by
    old, new = (
        [(m.role, m.text, said_by(m.id)) if have_ids else (m.role, m.text) for m in messages]
        for messages in (before, now)
    )
    follow_conversation(records.draft, old, new, **how)
