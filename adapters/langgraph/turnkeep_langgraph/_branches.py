"""Tells memory of the forks, rollbacks and deletions that checkpoints show.

A new wording under a message's id needs no checkpoint: `MessageTurns` sees it as it is saved.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from turnkeep import DataError
from turnkeep.kit import follow_conversation
from turnkeep_langgraph._compat import (
    INPUT_PATH,
    NODE_PATH,
)
from turnkeep_langgraph._conversation import (
    Message,
    apply_writes,
    channel_of,
    describe,
    load,
    load_items,
    read,
    read_items,
    with_input,
)
from turnkeep_langgraph._input import MESSAGES, Given
from turnkeep_langgraph._records import CheckpointRecords, StoredCheckpoint
from turnkeep_langgraph._shapes import as_list, id_of, text_of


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
        edited = set(map(id_of, apply_writes(records.load(slots, parent.id)))) - {None}
        for message in read(records, stored, values):
            if message.id in edited:
                records.turns.reinstate(HumanMessage(message.text, id=message.id))


def follow_fork(records: CheckpointRecords, left: StoredCheckpoint, now: list[Any]) -> None:
    """Follow the thread from the branch that ends at `left` to the conversation `now`."""
    _follow(
        records,
        load(records, left),
        list(map(describe, now)),
        rewound=True,
    )


def follow_input(
    records: CheckpointRecords, stored: StoredCheckpoint, values: Mapping[str, Any]
) -> None:
    """Bring back the messages that left the conversation and are sent again, under their ids."""
    turns = records.turns
    given = [message for message in with_input([], values) if id_of(message)]
    records.memo.resent = {id_of(m): text_of(m) for m in given if turns.was_edited(m)}
    if not turns.were_stored_before(given, stored.id):
        return
    with suppress(DataError):
        before = read_items(records, stored, values)
        listed = {id_of(message): text_of(message) for message in before}
        records.memo.resent |= {n: listed[n] for n in records.memo.resent.keys() & listed}
        added = [message for message in given if id_of(message) not in listed]
        if turns.were_stored_before(added, stored.id):
            now = before + added
            _follow(records, [*map(describe, before)], [*map(describe, now)])
            records.draft.follow(turns.refs_in(before), turns.refs_in(now))


def note_wordings(
    records: CheckpointRecords, parent: StoredCheckpoint, values: Mapping[str, Any]
) -> None:
    """Stand in for `follow_input` in a run that saves no input, and may have undone any edit."""
    edited = set(map(id_of, filter(records.turns.was_edited, as_list(values.get(MESSAGES, [])))))
    with suppress(DataError):
        before = load(records, parent) if edited else []
        records.memo.resent = {m.id: m.text for m in before if m.id in edited}


def follow_removals(records: CheckpointRecords, parent: StoredCheckpoint, given: Given) -> None:
    """Follow a caller who removes the last messages, perhaps to give another in their place.

    A list that loses its start was trimmed or reset, unless that is an edit of the first message.
    """
    if not given.removals:
        return
    with suppress(DataError):
        before = load_items(records, parent)
        now = apply_writes([before, given.removals, list(given.texts)])
        old, new = ([describe(item)[1:] for item in items] for items in (before, now))
        by_id = all(each.id != REMOVE_ALL_MESSAGES for each in given.removals)
        if old[:1] == new[:1] or (given.texts and by_id):
            follow_conversation(records.draft, old, new)


def follow_repeated_edits(
    records: CheckpointRecords, stored: StoredCheckpoint, values: Mapping[str, Any]
) -> None:
    """Follow an input or a node that goes back to an earlier wording, which adds no turn."""
    if resent := records.memo.resent:
        with suppress(DataError):
            for message in read(records, stored, values):
                if resent.get(message.id, message.text) != message.text:
                    resent[message.id] = message.text
                    records.turns.reinstate(HumanMessage(message.text, id=message.id))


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
        before, now = (
            load(records, parent),
            read(records, stored, values),
        )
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
