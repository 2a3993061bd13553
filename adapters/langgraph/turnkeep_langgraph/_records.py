"""Checkpoints and writes as a thread's records.

| Key | Holds |
|---|---|
| `c`, namespace, checkpoint id | A `StoredCheckpoint` checkpoint |
| `w`, namespace, checkpoint id, task id | A task's `Write`s |
| `t`, namespace, transcript id | A transcript |
| `v`, `x` or `y`, random id | A large value, a list of its chunks, or a chunk: see `_blobs` |
| `p` | That checkpoints were removed, so a missing parent is no sign of a deleted thread |

The kit adds a record under `blocked/` for each turn that a guardrail refused.

A *slot* is a packed value, or the key of the record that holds one.
"""

import hashlib
from base64 import urlsafe_b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import ormsgpack

from turnkeep import DataError, Draft, View
from turnkeep_langgraph._blobs import Blobs
from turnkeep_langgraph._turns import MessageIndex, MessageTurns
from turnkeep_langgraph._values import SerdeOptions, Values

Slot: TypeAlias = bytes | str
Refusal: TypeAlias = Literal["certain", "unless seen"]
"""A sign that a guardrail refused a message. The second is none if a model was given it."""

CHECKPOINTS, WRITES, TRANSCRIPTS, PRUNED = "cwtp"
SEPARATOR = "\x1f"

_FORMAT = 1
_INLINE_BYTES = 256


class Write(NamedTuple):
    task_path: str
    task_id: str
    idx: int
    channel: str
    slot: Slot


class StoredCheckpoint(NamedTuple):
    ns: str
    id: str
    parent_id: str | None
    body: bytes
    """The checkpoint without its id, values and versions."""
    metadata: bytes
    versions: dict[str, Any]
    slots: dict[str, Slot]
    inherited: dict[str, Any] | None = None
    """By channel, `[seed, writes]` from ancestors that were removed."""


@dataclass(slots=True)
class Memo:
    """What the saver keeps about a thread for as long as the thread is cached."""

    codec: SerdeOptions
    messages: MessageIndex = field(default_factory=MessageIndex)
    indexed: bool = False
    """Whether `messages` has those of the checkpoint that a run starts from."""
    blobs: Blobs = field(default_factory=Blobs)
    answers: list[str] = field(default_factory=list)
    """The texts that this run was resumed with."""
    input_saved: bool = False
    """Whether a run that saves only as it ends has stored its user's message already."""
    last_message: tuple[str, int, str | None] = ("", 0, None)
    """A root checkpoint's id, the length of its conversation, and its last message's id."""
    conversation: tuple[Slot | None, list[str]] = (None, [])
    """The slot and the pointers of the conversation that was saved last."""
    rewritten: set[str] = field(default_factory=set)
    """The root checkpoints whose writes edit or remove a message."""
    resent: dict[str | None, str] = field(default_factory=dict)
    """By id, the latest text of each message in this run's input that has had several."""
    has_messages: bool = False
    """Whether the root graph has a channel called `messages`."""
    may_wait: bool = True
    """False once it is known that the thread is not paused."""
    has_removal: bool = False
    """Whether a `RemoveMessage` was written since the last root checkpoint."""
    refusals: dict[str, Refusal] = field(default_factory=dict)
    """By checkpoint id. A task's writes may overtake their checkpoint."""
    takes_up: bool = False
    """Whether this run began where another had stopped short, and has yet to answer or refuse."""


def prefix(kind: str, ns: str) -> str:
    # A namespace grows with the depth of subgraphs, and a key must not.
    if ns:
        digest = hashlib.sha256(ns.encode("utf-8", "surrogatepass")).digest()
        ns = urlsafe_b64encode(digest[:12]).decode()
    return kind + ns + SEPARATOR


def pack(fields: Iterable[Any]) -> bytes:
    return ormsgpack.packb([_FORMAT, *fields])


def unpack(data: bytes) -> list[Any]:
    try:
        version, *fields = ormsgpack.unpackb(data)
    except (ValueError, TypeError):
        raise DataError("A stored checkpoint is damaged.") from None
    if version != _FORMAT:
        raise DataError("A checkpoint was written by a newer Turnkeep. Upgrade to read it.")
    return list(fields)


class CheckpointRecords:
    """One thread's checkpoints, within one block. Writing needs a `Draft`."""

    def __init__(self, view: View, codec: SerdeOptions) -> None:
        memo = view.memo.get(Memo)
        if memo is None or memo.codec.serde is not codec.serde:
            memo = view.memo[Memo] = Memo(codec)
        self.view = view
        self.memo: Memo = memo
        self.turns = MessageTurns(view, memo.messages, codec)
        self.values = Values(codec, self.turns)
        self.plain = Values(codec)

    @property
    def draft(self) -> Draft:
        assert isinstance(self.view, Draft)
        return self.view

    def get(self, ns: str, checkpoint_id: str) -> StoredCheckpoint | None:
        data = self.view.get(key := prefix(CHECKPOINTS, ns) + checkpoint_id)
        return None if data is None else _checkpoint(key, data)

    def latest(self, ns: str) -> StoredCheckpoint | None:
        return next(iter(self.checkpoints(ns, limit=1)), None)

    def checkpoints(
        self, ns: str | None, *, before: str | None = None, limit: int | None = None
    ) -> list[StoredCheckpoint]:
        """Return a namespace's checkpoints, newest first, or with None all of the thread's."""
        if ns is None:
            found = [_checkpoint(*row) for row in self.view.records(CHECKPOINTS)]
            found = [stored for stored in found if before is None or stored.id < before]
            return sorted(found, key=lambda stored: stored.id, reverse=True)[:limit]
        start = prefix(CHECKPOINTS, ns)
        rows = self.view.records(start, before=before and start + before, reverse=True, limit=limit)
        return [_checkpoint(*row) for row in rows]

    def put(self, stored: StoredCheckpoint) -> None:
        key = prefix(CHECKPOINTS, stored.ns) + stored.id
        self.draft.put(key, pack([stored.ns, *stored[2:]]))
        self.memo.blobs.note_checkpoint(stored.id, stored.slots.values())

    def writes(self, ns: str, checkpoint_id: str, *, is_latest: bool = False) -> list[Write]:
        """Return a checkpoint's writes in the order that LangGraph applies them."""
        start = prefix(WRITES, ns)
        own = start + checkpoint_id + SEPARATOR
        # Reading on to the end tells the cache that the checkpoints to come have no writes yet.
        rows = self.view.records(start, since=own) if is_latest else self.view.records(own)
        return in_order(
            write for row in rows if row[0].startswith(own) for write in writes_in(*row)
        )

    def writes_between(
        self, ns: str, first: str, last: str, *, limit: int | None = None
    ) -> list[tuple[str, list[Write]]]:
        """Return each task's checkpoint id and writes, from checkpoint `last` back to `first`."""
        start = prefix(WRITES, ns)
        since, before = start + first, start + last + chr(ord(SEPARATOR) + 1)
        rows = self.view.records(start, since=since, before=before, reverse=True, limit=limit)
        return [(key.split(SEPARATOR)[1], writes_in(key, data)) for key, data in rows]

    def save(self, value: Any, name: str, checkpoint_id: str, parent_id: str | None) -> Slot:
        """Store a value of a checkpoint or of its writes."""
        data = self.values.pack(value, name)
        if len(data) <= _INLINE_BYTES:
            return data
        return self.memo.blobs.save(self.draft, data, checkpoint_id, parent_id)

    def load(self, slots: Iterable[Slot], checkpoint_id: str) -> list[Any]:
        slots = list(slots)
        keys = {slot for slot in slots if isinstance(slot, str)}
        large = self.memo.blobs.load(self.view, keys, checkpoint_id) if keys else {}
        return [self.values.unpack(large[s] if isinstance(s, str) else s) for s in slots]


def _checkpoint(key: str, data: bytes) -> StoredCheckpoint:
    ns, *rest = unpack(data)
    return StoredCheckpoint(ns, key.partition(SEPARATOR)[2], *rest)


def writes_key(ns: str, checkpoint_id: str, task_id: str) -> str:
    return f"{prefix(WRITES, ns)}{checkpoint_id}{SEPARATOR}{task_id}"


def writes_in(key: str, data: bytes) -> list[Write]:
    task_id = key.split(SEPARATOR, 2)[2]
    return [Write(path, task_id, idx, channel, slot) for path, idx, channel, slot in unpack(data)]


def pack_writes(writes: Iterable[Write]) -> bytes:
    return pack((write.task_path, write.idx, write.channel, write.slot) for write in writes)


def in_order(writes: Iterable[Write]) -> list[Write]:
    return sorted(writes, key=lambda write: write[:3])
