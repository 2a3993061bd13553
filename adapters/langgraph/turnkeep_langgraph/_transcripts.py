"""Storage for `TranscriptChannel`, by the rules on LangGraph's `_TranscriptWrite`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from turnkeep import ValidationError
from turnkeep.kit import UnstorableError
from turnkeep_langgraph._compat import (
    Transcript,
    TranscriptConflictError,
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
)
from turnkeep_langgraph._records import (
    TRANSCRIPTS,
    CheckpointRecords,
    StoredCheckpoint,
    pack,
    prefix,
    unpack,
)
from turnkeep_langgraph._shapes import id_of, is_message

_POINTERS = TranscriptWrite, TranscriptRef


class _Log(NamedTuple):
    fork: list[Any] | None
    """The parent transcript's id, and how many entries it shares."""
    head: int
    handle: str
    """The list of all its entries, the shared ones included."""
    odd_ids: list[Any]
    """The seq and message id of each entry whose value does not carry that id."""


def appends(values: Mapping[str, Any]) -> bool:
    """Whether a checkpoint adds entries where another writer may be adding its own."""
    return any(
        isinstance(value, TranscriptWrite) and value.entries and value.base and not value.fork_seq
        for value in values.values()
    )


def _get(records: CheckpointRecords, ns: str, transcript_id: str) -> _Log | None:
    data = records.view.get(prefix(TRANSCRIPTS, ns) + transcript_id)
    return None if data is None else _Log(*unpack(data))


def read(records: CheckpointRecords, ns: str, ref: TranscriptRef) -> Transcript:
    log = _get(records, ns, ref.transcript_id)
    _require(0 <= ref.head <= (log.head if log else 0), ref, f"has no entry {ref.head}")
    if log is None:
        return Transcript(ref.transcript_id, [], False)
    values = records.turns.load_all(records.turns.load_list(log.handle)[: ref.head])
    odd_ids = dict(log.odd_ids)
    entries = [
        TranscriptEntry(seq, odd_ids.get(seq) or _own_id(value) or "", value)
        for seq, value in enumerate(values, 1)
    ]
    shared = log.fork[1] if log.fork else 0
    return Transcript(ref.transcript_id, entries, log.head > max(ref.head, shared))


def _own_id(value: Any) -> str | None:
    return id_of(value) if is_message(value) else None


def write(
    records: CheckpointRecords,
    ns: str,
    checkpoint_id: str,
    parent: StoredCheckpoint | None,
    values: Mapping[str, Any],
    new_versions: Mapping[str, Any],
) -> dict[str, TranscriptRef]:
    """Store the entries among a checkpoint's values, and return the pointer for each channel."""
    writes = {
        channel: TranscriptWrite(*value, value.head) if isinstance(value, TranscriptRef) else value
        for channel, value in values.items()
        if isinstance(value, _POINTERS)
    }
    if not writes:
        return {}
    refs = {channel: TranscriptRef(w.transcript_id, w.head) for channel, w in writes.items()}
    for w in writes.values():
        named = all(isinstance(e.message_id, str) and e.message_id for e in w.entries)
        _require(named, w, "needs a non-empty message_id on every entry")
    if replayed := records.get(ns, checkpoint_id):
        _check_replay(records, replayed, writes)
        return refs

    heads = dict(_pointers(records, parent, writes).values()) if parent else {}
    ids = [w.transcript_id for w in writes.values()]
    for channel, w in writes.items():
        _require(ids.count(w.transcript_id) == 1, w, "is written twice in one put")
        _require((w.parent_transcript_id is None) == (w.fork_seq is None), w, "has half a fork")
        fork = None if w.fork_seq is None else [w.parent_transcript_id, w.fork_seq]
        log = _get(records, ns, w.transcript_id)
        _require(not (log and fork) or fork == (log and log.fork), w, "has another fork point")
        if channel not in new_versions:
            is_stored = log is not None and 0 <= w.base == w.head <= log.head
            _require(is_stored and not w.entries, w, "is carried forward, but not stored")
            continue
        seqs = [entry.seq for entry in w.entries]
        in_order = w.head >= w.base and seqs == list(range(w.base + 1, w.head + 1))
        _require(in_order, w, f"needs the entries {w.base + 1} to {w.head}, in order")
        if log is None:
            _append(records, ns, channel, w, fork, _origin(records, ns, w, heads))
            continue
        _require(heads.get(w.transcript_id) == w.base, w, "does not continue its parent checkpoint")
        if w.entries and log.head > w.base:
            raise TranscriptConflictError(
                f"Transcript {w.transcript_id} already holds entry {w.base + 1}"
            )
        if w.entries:
            _append(records, ns, channel, w, log.fork, log)
    return refs


def _origin(
    records: CheckpointRecords, ns: str, w: TranscriptWrite, heads: dict[str, int]
) -> _Log | None:
    """Return the transcript that a new one forks from."""
    _require(w.base == (w.fork_seq or 0), w, "is new, so its base must be its fork_seq or 0")
    if w.parent_transcript_id is None:
        return None
    origin = _get(records, ns, w.parent_transcript_id)
    shared = min(origin.head if origin else -1, heads.get(w.parent_transcript_id, -1))
    _require(0 <= w.base <= shared, w, "forks from entries that its parent checkpoint lacks")
    return origin


def _append(
    records: CheckpointRecords,
    ns: str,
    channel: str,
    w: TranscriptWrite,
    fork: list[Any] | None,
    origin: _Log | None,
) -> None:
    pointers = records.turns.load_list(origin.handle)[: w.base] if origin else []
    try:
        pointers += records.turns.point_at([entry.value for entry in w.entries])
    except UnstorableError as fault:
        raise fault.at(channel) from None
    odd_ids = [odd for odd in origin.odd_ids if odd[0] <= w.base] if origin else []
    odd_ids += [
        [entry.seq, entry.message_id]
        for entry in w.entries
        if _own_id(entry.value) != entry.message_id
    ]
    log = _Log(fork, w.head, records.turns.save_list(pointers), odd_ids)
    records.draft.put(prefix(TRANSCRIPTS, ns) + w.transcript_id, pack(log))


def _pointers(
    records: CheckpointRecords, stored: StoredCheckpoint, channels: Mapping[str, Any]
) -> dict[str, TranscriptRef]:
    held = [channel for channel in channels if channel in stored.slots]
    values = records.load([stored.slots[channel] for channel in held], stored.id)
    return {c: v for c, v in zip(held, values, strict=True) if isinstance(v, TranscriptRef)}


def _check_replay(
    records: CheckpointRecords, stored: StoredCheckpoint, writes: dict[str, TranscriptWrite]
) -> None:
    pointers = _pointers(records, stored, writes)
    for channel, w in writes.items():
        _require(pointers.get(channel) == (w.transcript_id, w.head), w, "moves in a replay")
        if w.entries:
            ids = {e.seq: e.message_id for e in read(records, stored.ns, pointers[channel]).entries}
            if any(ids.get(entry.seq) != entry.message_id for entry in w.entries):
                raise TranscriptConflictError(f"A replay changes transcript {w.transcript_id}")


def _require(holds: object, transcript: TranscriptWrite | TranscriptRef, problem: str) -> None:
    if not holds:
        raise ValidationError(f"Transcript {transcript.transcript_id} {problem}")
