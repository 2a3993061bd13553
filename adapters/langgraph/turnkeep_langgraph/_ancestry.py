"""What a checkpoint needs from its ancestors: a `DeltaChannel` is rebuilt from their writes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from langgraph.checkpoint.base import DeltaChannelHistory

from turnkeep_langgraph._blobs import unused_keys
from turnkeep_langgraph._compat import is_trigger
from turnkeep_langgraph._records import (
    CHECKPOINTS,
    PRUNED,
    SEPARATOR,
    WRITES,
    CheckpointRecords,
    Slot,
    StoredCheckpoint,
    Write,
    in_order,
    prefix,
    writes_in,
)

_FIRST_PAGE, _LAST_PAGE = 8, 512


class _ChannelHistory(NamedTuple):
    """A `DeltaChannelHistory` whose values are not loaded."""

    seed: Slot | None
    writes: list[tuple[str, Slot]]
    """Task ids and values, oldest first."""


def history(
    records: CheckpointRecords, stored: StoredCheckpoint, channels: Collection[str]
) -> dict[str, DeltaChannelHistory]:
    found = {}
    for channel, (seed, writes) in _histories(records, stored, channels).items():
        slots = [slot for _, slot in writes]
        values = records.load(slots if seed is None else [seed, *slots], "")
        entry = found[channel] = DeltaChannelHistory(writes=[])
        if seed is not None:
            entry["seed"] = values.pop(0)
        entry["writes"] = [(w[0], channel, v) for w, v in zip(writes, values, strict=True)]
    return found


def _ancestors(records: CheckpointRecords, stored: StoredCheckpoint) -> Iterator[StoredCheckpoint]:
    page: dict[str, StoredCheckpoint] = {}
    size, seen = _FIRST_PAGE, {stored.id}
    while stored.inherited is None and (parent_id := stored.parent_id) and parent_id not in seen:
        if parent_id not in page:
            # Ids rise with time, so the ancestors are among the checkpoints just before.
            rows = records.checkpoints(stored.ns, before=parent_id + SEPARATOR, limit=size)
            page, size = {row.id: row for row in rows}, min(4 * size, _LAST_PAGE)
        if parent_id not in page:
            return
        seen.add(parent_id)
        yield (stored := page[parent_id])


def _histories(
    records: CheckpointRecords, stored: StoredCheckpoint, channels: Collection[str]
) -> dict[str, _ChannelHistory]:
    """Return each channel's value at the nearest ancestor that has one, and the writes since."""
    chain: list[StoredCheckpoint] = []
    depths: dict[str, int] = {}
    for ancestor in _ancestors(records, stored):
        chain.append(ancestor)
        for channel in channels:
            if channel in ancestor.slots:
                depths.setdefault(channel, len(chain))
        if all(channel in depths for channel in channels):
            break

    writes: defaultdict[str, list[Write]] = defaultdict(list)
    if ids := [ancestor.id for ancestor in chain]:
        for checkpoint_id, found in records.writes_between(stored.ns, min(ids), max(ids)):
            writes[checkpoint_id] += [write for write in found if write.channel in channels]

    histories = {}
    inherited = (chain[-1] if chain else stored).inherited or {}
    for channel in channels:
        if channel in depths:
            seed, older = chain[depths[channel] - 1].slots[channel], []
        else:
            seed, older = inherited.get(channel, (None, []))
        newer = [
            (write.task_id, write.slot)
            for checkpoint_id in ids[: depths.get(channel)][::-1]
            if checkpoint_id in writes
            for write in in_order(writes[checkpoint_id])
            if write.channel == channel
        ]
        histories[channel] = _ChannelHistory(seed, older + newer)
    return histories


def remove(
    records: CheckpointRecords, choose: Callable[[list[StoredCheckpoint]], list[StoredCheckpoint]]
) -> None:
    """Remove the checkpoints that `choose` picks from all, given newest first, with their writes.

    A checkpoint that loses its parent takes over what its channels need from its ancestors.
    """
    everything = records.checkpoints(None)
    removed = {(stored.ns, stored.id) for stored in choose(everything)}
    if not removed:
        return
    used: set[Slot | None] = set()
    for stored in everything:
        if (stored.ns, stored.id) in removed:
            continue
        if (stored.ns, stored.parent_id) in removed and stored.inherited is None:
            replayed = [c for c in stored.versions if c not in stored.slots and not is_trigger(c)]
            histories = _histories(records, stored, replayed) if replayed else {}
            stored = stored._replace(inherited={c: list(found) for c, found in histories.items()})
            records.put(stored)
        used.update(stored.slots.values())
        for seed, writes in (stored.inherited or {}).values():
            used.update([seed, *(slot for _, slot in writes)])

    keys = [prefix(CHECKPOINTS, ns) + checkpoint_id for ns, checkpoint_id in removed]
    owners = {prefix(WRITES, ns) + checkpoint_id for ns, checkpoint_id in removed}
    for key, data in records.view.records(WRITES):
        if SEPARATOR.join(key.split(SEPARATOR)[:2]) in owners:
            keys.append(key)
        else:
            used.update(write.slot for write in writes_in(key, data))
    records.draft.delete(keys + unused_keys(records.view, used))
    records.draft.put(PRUNED, b"")
