"""Keeps what history reports of a thread up to date: its current chat, and what it waits for."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.constants import START

from turnkeep import DataError
from turnkeep.kit import as_json
from turnkeep_langgraph import _conversation
from turnkeep_langgraph._input import MESSAGES, fields_of, message_lists
from turnkeep_langgraph._records import CheckpointRecords, StoredCheckpoint
from turnkeep_langgraph._shapes import as_list

# A larger value is left to the checkpoint, which holds it already.
_MAX_QUESTION_LENGTH = 4096


def note_channels(records: CheckpointRecords, checkpoint: Checkpoint) -> None:
    given = checkpoint["channel_values"].get(START)
    names = [*checkpoint["channel_versions"], *fields_of(given)]
    records.memo.has_messages |= MESSAGES in names


def is_aside(records: CheckpointRecords, ns: str, channel: str) -> bool:
    """Whether messages here are outside the root graph's conversation, as a sub-agent's are."""
    return bool(ns) or (records.memo.has_messages and channel not in (MESSAGES, START))


def save_conversation_first(records: CheckpointRecords, given: Any) -> None:
    """Of an input with messages in other channels too, store the conversation's alone.

    An input is saved as one value, which then adds only the other messages, and adds them aside.
    """
    if records.memo.has_messages and message_lists(given).keys() - {MESSAGES}:
        records.values.pack(fields_of(given).get(MESSAGES), MESSAGES)
        records.turns.aside = True


def follow_fork(records: CheckpointRecords, left: StoredCheckpoint, now: list[Any]) -> None:
    """Leave the branch that ends at `left`, with what its unfinished step had written."""
    slots = [write.slot for write in records.writes("", left.id) if write.channel == MESSAGES]
    pending = [item for value in records.load(slots, left.id) for item in as_list(value)]
    before = records.turns.refs_in([*_conversation.load_items(records, left), *pending])
    records.draft.follow(before, records.turns.refs_in(now), rewound=True)


def follow_update(records: CheckpointRecords, checkpoint_id: str, value: Any) -> None:
    """Follow an `update_state` that replaces messages, ahead of its checkpoint.

    Memory tells an edit by its place in the chat, and may read the new turn before that arrives.
    """
    if stored := records.get("", checkpoint_id):
        with suppress(DataError):
            before = _conversation.load_items(records, stored)
            now = _conversation.apply_writes([before, value])
            records.draft.follow(records.turns.refs_in(before), records.turns.refs_in(now))


def follow_step(
    records: CheckpointRecords,
    parent: StoredCheckpoint | None,
    stored: StoredCheckpoint,
    values: Mapping[str, Any],
    pointers: Mapping[str, list[str]],
    *,
    is_whole_run: bool,
) -> None:
    """Follow a step. `pointers` are those of each list of messages that it changed, by channel."""
    memo, channel = records.memo, _conversation.channel_of(values)
    slot, earlier = memo.conversation
    if channel in pointers:
        memo.conversation = stored.slots[channel], pointers[channel]
    if parent is None:
        return
    if isinstance(values.get(channel), list) and channel in parent.slots:
        if parent.slots[channel] == stored.slots[channel] or (
            parent.slots[channel] == slot and pointers.get(channel, [])[: len(earlier)] == earlier
        ):
            return
    elif parent.id not in memo.rewritten:
        return
    with suppress(DataError):
        before = records.turns.refs_in(_conversation.load_items(records, parent))
        now = records.turns.refs_in(_conversation.read_items(records, stored, values))
        # A run in one checkpoint may have trimmed all that it began with, and that is no edit.
        if now[: len(before)] != before and not (is_whole_run and set(before).isdisjoint(now)):
            records.draft.follow(before, now)


def note_checkpoint(records: CheckpointRecords, checkpoint_id: str) -> None:
    """A root checkpoint ends the pauses at those before it. A pause may overtake its checkpoint."""
    if records.memo.may_wait:
        _wait_for(records, [q for q in records.view.waiting if q["checkpoint"] >= checkpoint_id])


def note_task(
    records: CheckpointRecords, checkpoint_id: str, task_id: str, writes: Iterable[tuple[str, Any]]
) -> None:
    """Note a root task's edits and interrupts. A subgraph's interrupts reach the root too."""
    asked = []
    for channel, value in writes:
        if channel == INTERRUPT:
            where = {"task": task_id, "checkpoint": checkpoint_id}
            asked = [where | _question(records, interrupt) for interrupt in as_list(value)]
        elif channel == MESSAGES and any(
            type(item) is RemoveMessage or records.turns.was_edited(item) for item in as_list(value)
        ):
            records.memo.rewritten.add(checkpoint_id)
    if asked and (latest := records.latest("")) and latest.id > checkpoint_id:
        return
    if asked or records.memo.may_wait:
        others = records.view.waiting if records.memo.may_wait else []
        _wait_for(records, [q for q in others if q["task"] != task_id] + asked)


def _question(records: CheckpointRecords, interrupt: Any) -> dict[str, Any]:
    question = {"id": getattr(interrupt, "id", None)}
    # Nothing is stored outside a serializer of the user's own, which may encrypt.
    if records.memo.codec.serde is None:
        value = as_json([getattr(interrupt, "value", interrupt)])
        if isinstance(value, list) and len(json.dumps(value)) <= _MAX_QUESTION_LENGTH:
            question["value"] = value[0]
    return question


def _wait_for(records: CheckpointRecords, questions: list[Any]) -> None:
    records.draft.set_waiting(questions)
    records.memo.may_wait = bool(questions)
