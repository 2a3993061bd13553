"""Reads the messages of a checkpoint, from whichever kind of channel holds them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from langchain_core.messages import RemoveMessage
from langgraph.constants import START
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from turnkeep_langgraph import _ancestry, _transcripts
from turnkeep_langgraph._compat import (
    DeltaSnapshot,
    TranscriptRef,
    TranscriptWrite,
)
from turnkeep_langgraph._input import MESSAGES, fields_of
from turnkeep_langgraph._records import CheckpointRecords, StoredCheckpoint
from turnkeep_langgraph._shapes import as_list, id_of, is_message, is_pair, role_of, text_of


class Message(NamedTuple):
    id: str | None
    role: str
    text: str


def channel_of(values: Mapping[str, Any]) -> str:
    """Return the name of the conversation: `messages`, or else the longest list of messages."""
    if MESSAGES in values:
        return MESSAGES
    lengths = {n: len(v) for n, v in values.items() if type(v) is list and v and is_message(v[-1])}
    return max(lengths, key=lengths.__getitem__, default=MESSAGES)


def load(records: CheckpointRecords, stored: StoredCheckpoint) -> list[Message]:
    return list(map(describe, load_items(records, stored)))


def read(
    records: CheckpointRecords, stored: StoredCheckpoint, values: Mapping[str, Any]
) -> list[Message]:
    return list(map(describe, read_items(records, stored, values)))


def describe(item: Any) -> Message:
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
        return apply_writes(entry.value for entry in _transcripts.read(records, "", value).entries)
    if isinstance(value, TranscriptWrite):
        origin = value.parent_transcript_id if value.fork_seq == value.base else value.transcript_id
        shared = _transcripts.read(records, "", TranscriptRef(origin or "", value.base)).entries
        return apply_writes(entry.value for entry in [*shared, *value.entries])
    if value is None and channel in stored.versions:
        history = _ancestry.history(records, stored, [channel])[channel]
        return apply_writes([history.get("seed", []), *(write[2] for write in history["writes"])])
    return apply_writes([value])


def apply_writes(writes: Iterable[Any]) -> list[Any]:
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


def with_input(conversation: list[Any], values: Mapping[str, Any]) -> list[Any]:
    """Return a checkpoint's conversation as it will be once its input, if any, is applied."""
    given = values.get(START)
    if given is not None and not isinstance(given, list):
        fields = fields_of(given)
        given = fields.get(channel_of(fields))
    return apply_writes([conversation, given])
