"""Checkpoints and writes as a thread's records.

| Key | Holds |
|---|---|
| `c`, namespace, checkpoint id | A `Stored` checkpoint |
| `w`, namespace, checkpoint id, task id | A task's `Write`s |
| `t`, namespace, transcript id | A transcript |
| `v`, random id | A large value, shared by the checkpoints and writes that hold it |
| `p` | That checkpoints were removed, so a missing parent is no sign of a deleted thread |

A *slot* is a packed value, or the key of the record that holds one.
"""

import hashlib
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import ormsgpack
from langgraph.checkpoint.base import writes_sort_key

from turnkeep import DataError, Draft, View
from turnkeep_langgraph._turns import Known, Turns
from turnkeep_langgraph._values import Codec, Values

Slot: TypeAlias = bytes | str

CHECKPOINTS, WRITES, TRANSCRIPTS, VALUES, PRUNED = "cwtvp"
SEPARATOR = "\x1f"

_FORMAT = 1
_INLINE_BYTES = 256
_RECENT = 32
_PAGE = 512


class Write(NamedTuple):
    task_path: str
    task_id: str
    idx: int
    channel: str
    slot: Slot


class Stored(NamedTuple):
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
    codec: Codec
    known: Known = field(default_factory=Known)
    warm: bool = False
    """Whether `known` has the messages of the checkpoint that a run starts from."""
    recent: dict[str, Stored] = field(default_factory=dict)
    large: dict[bytes, tuple[str, str]] = field(default_factory=dict)
    """By digest, a large value's key and the checkpoint that last used it."""
    last_put: str | None = None
    answers: list[str] = field(default_factory=list)
    """The texts that this run was resumed with."""
    heard: bool = False
    """Whether a run that saves only as it ends has stored its user's message already."""


def prefix(kind: str, ns: str) -> str:
    # A namespace grows with the depth of subgraphs, and a key must not.
    if ns:
        ns = urlsafe_b64encode(_digest(ns.encode("utf-8", "surrogatepass"))[:12]).decode()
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


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    cache.pop(key, None)
    cache[key] = value
    if len(cache) > _RECENT:
        del cache[next(iter(cache))]


class Records:
    """One thread's checkpoints, within one block. Writing needs a `Draft`."""

    def __init__(self, view: View, codec: Codec) -> None:
        memo = view.memo.get(Memo)
        if memo is None or memo.codec.serde is not codec.serde:
            memo = view.memo[Memo] = Memo(codec)
        self.view = view
        self.memo: Memo = memo
        self.turns = Turns(view, memo.known, codec)
        self.values = Values(codec, self.turns)
        self.plain = Values(codec)

    @property
    def draft(self) -> Draft:
        assert isinstance(self.view, Draft)
        return self.view

    def get(self, ns: str, checkpoint_id: str, *, cached: bool = False) -> Stored | None:
        key = prefix(CHECKPOINTS, ns) + checkpoint_id
        if cached and key in self.memo.recent:
            return self.memo.recent[key]
        data = self.view.get(key)
        return None if data is None else self._seen(key, data)

    def latest(self, ns: str) -> Stored | None:
        rows = self.view.records(prefix(CHECKPOINTS, ns), reverse=True, limit=1)
        return self._seen(*rows[0]) if rows else None

    def _seen(self, key: str, data: bytes) -> Stored:
        _remember(self.memo.recent, key, stored := _checkpoint(key, data))
        return stored

    def checkpoints(
        self, ns: str | None, *, before: str | None = None, limit: int | None = None
    ) -> list[Stored]:
        """Return a namespace's checkpoints, newest first, or with None all of the thread's."""
        if ns is None:
            found = [_checkpoint(*row) for row in self.view.records(CHECKPOINTS)]
            found = [stored for stored in found if before is None or stored.id < before]
            return sorted(found, key=lambda stored: stored.id, reverse=True)[:limit]
        start = prefix(CHECKPOINTS, ns)
        rows = self.view.records(start, before=before and start + before, reverse=True, limit=limit)
        return [_checkpoint(*row) for row in rows]

    def put(self, stored: Stored) -> None:
        key = prefix(CHECKPOINTS, stored.ns) + stored.id
        self.draft.put(key, pack([stored.ns, *stored[2:]]))
        _remember(self.memo.recent, key, stored)
        self.memo.last_put = stored.id
        for digest, (slot, _) in self.memo.large.items():
            if slot in stored.slots.values():
                self.memo.large[digest] = slot, stored.id

    def writes(self, ns: str, checkpoint_id: str) -> list[Write]:
        """Return a checkpoint's writes in the order that LangGraph applies them."""
        rows = self.view.records(prefix(WRITES, ns) + checkpoint_id + SEPARATOR)
        return in_order(write for row in rows for write in writes_in(*row))

    def writes_between(self, ns: str, first: str, last: str) -> Iterator[tuple[str, list[Write]]]:
        """Yield each task's checkpoint id and writes, from checkpoint `last` back to `first`."""
        start = prefix(WRITES, ns)
        before, floor = start + last + chr(ord(SEPARATOR) + 1), start + first
        size = 16
        while rows := self.view.records(start, before=before, reverse=True, limit=size):
            for key, data in rows:
                if key < floor:
                    return
                yield key.split(SEPARATOR)[1], writes_in(key, data)
            before, size = rows[-1][0], min(4 * size, _PAGE)

    def save(self, value: Any, name: str, checkpoint_id: str, parent_id: str | None) -> Slot:
        """Store a value of a checkpoint or of its writes."""
        data = self.values.pack(value, name)
        if len(data) <= _INLINE_BYTES:
            return data
        digest = _digest(data)
        key, user = self.memo.large.get(digest, ("", ""))
        # Another process may be pruning, and it spares only what the newest checkpoint uses.
        if not key or user not in (checkpoint_id, parent_id, self.memo.last_put):
            self.draft.put(key := VALUES + secrets.token_urlsafe(9), data)
        _remember(self.memo.large, digest, (key, checkpoint_id))
        return key

    def load(self, slots: Iterable[Slot], checkpoint_id: str) -> list[Any]:
        slots = list(slots)
        keys = {slot for slot in slots if isinstance(slot, str)}
        large: Mapping[str, bytes] = self.view.get_many(keys) if keys else {}
        if len(large) < len(keys):
            raise DataError("A checkpoint refers to a value that this thread does not hold.")
        for key, data in large.items():
            _remember(self.memo.large, _digest(data), (key, checkpoint_id))
        return [self.values.unpack(large[s] if isinstance(s, str) else s) for s in slots]


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _checkpoint(key: str, data: bytes) -> Stored:
    ns, *rest = unpack(data)
    return Stored(ns, key.partition(SEPARATOR)[2], *rest)


def writes_key(ns: str, checkpoint_id: str, task_id: str) -> str:
    return f"{prefix(WRITES, ns)}{checkpoint_id}{SEPARATOR}{task_id}"


def writes_in(key: str, data: bytes) -> list[Write]:
    task_id = key.split(SEPARATOR, 2)[2]
    return [Write(path, task_id, idx, channel, slot) for path, idx, channel, slot in unpack(data)]


def pack_writes(writes: Iterable[Write]) -> bytes:
    return pack((write.task_path, write.idx, write.channel, write.slot) for write in writes)


def in_order(writes: Iterable[Write]) -> list[Write]:
    return sorted(writes, key=lambda write: writes_sort_key(*write[:3]))
