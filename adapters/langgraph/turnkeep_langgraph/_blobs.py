"""Large values as records of their own, shared by the checkpoints and writes that hold them.

A very large value is cut into chunks at places that its content decides. When part of it changes,
as when a dict of files gains one, only the chunks around the change are stored again.
"""

import hashlib
import secrets
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from cachetools import FIFOCache

from turnkeep import DataError, Draft, View

# The first character of a record's key.
VALUES, CHUNK_LISTS, CHUNKS = "vxy"

_MIN_CHUNK, _MAX_CHUNK = 1024, 6 * 1024
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_REMEMBERED = 32


class _Blob(NamedTuple):
    key: str
    chunks: dict[bytes, str]
    """The key of each chunk, by its digest."""
    checkpoint_id: str
    """The checkpoint that last used it, itself or in its writes."""


class Blobs:
    """Saves and loads one thread's large values, and remembers the latest to store none twice."""

    def __init__(self) -> None:
        self._by_digest: FIFOCache[bytes, _Blob] = FIFOCache(_MAX_REMEMBERED)
        self._newest_checkpoint: str | None = None

    def save(self, draft: Draft, data: bytes, checkpoint_id: str, parent_id: str | None) -> str:
        """Return the key of a record for `data`, adding what the thread does not hold yet."""
        # Another process may be pruning, and it spares only what the newest checkpoint uses.
        safe = checkpoint_id, parent_id, self._newest_checkpoint
        reusable = {d: blob for d, blob in self._by_digest.items() if blob.checkpoint_id in safe}
        if blob := reusable.get(digest := _digest(data)):
            key, chunks = blob.key, blob.chunks
        elif len(data) <= 2 * _MAX_CHUNK:
            key, chunks = _put(draft, VALUES, data), {}
        else:
            stored = {d: key for blob in reusable.values() for d, key in blob.chunks.items()}
            chunks, keys = {}, []
            for chunk in _split(data):
                if (its_digest := _digest(chunk)) not in chunks:
                    chunks[its_digest] = stored.get(its_digest) or _put(draft, CHUNKS, chunk)
                keys.append(chunks[its_digest])
            key = _put(draft, CHUNK_LISTS, " ".join(keys).encode())
        self._by_digest[digest] = _Blob(key, chunks, checkpoint_id)
        return key

    def load(self, view: View, keys: Collection[str], checkpoint_id: str) -> dict[str, bytes]:
        values = _get_all(view, keys)
        for key, data in values.items():
            chunks = {}
            if key.startswith(CHUNK_LISTS):
                parts = _get_all(view, chunk_keys := data.decode().split())
                chunks = {_digest(chunk): chunk_key for chunk_key, chunk in parts.items()}
                data = values[key] = b"".join(map(parts.__getitem__, chunk_keys))
            self._by_digest[_digest(data)] = _Blob(key, chunks, checkpoint_id)
        return values

    def note_checkpoint(self, checkpoint_id: str, slots: Collection[object]) -> None:
        """Note that a new checkpoint holds these slots, some of them carried over unchanged."""
        self._newest_checkpoint = checkpoint_id
        for digest, blob in list(self._by_digest.items()):
            if blob.key in slots:
                self._by_digest[digest] = blob._replace(checkpoint_id=checkpoint_id)


def unused_keys(view: View, slots: Iterable[object]) -> list[str]:
    """Return the keys of the values, chunks and lists of chunks that none of `slots` needs."""
    used, lists = set(slots), dict(view.records(CHUNK_LISTS))
    used.update(*(data.decode().split() for key, data in lists.items() if key in used))
    others = (key for kind in (VALUES, CHUNKS) for key, _ in view.records(kind))
    return [key for key in [*lists, *others] if key not in used]


def _split(data: bytes) -> Iterator[bytes]:
    """Cut where a hash of the next 8 bytes is least, so that an insertion moves no later cut."""
    windows = np.ndarray(len(data) - 7, "<u8", data, strides=1)
    start = 0
    while len(data) - start > _MAX_CHUNK:
        hashes = windows[start + _MIN_CHUNK : start + _MAX_CHUNK] * _MULTIPLIER
        stop = start + _MIN_CHUNK + int(hashes.argmin())
        yield data[start:stop]
        start = stop
    yield data[start:]


def _put(draft: Draft, kind: str, data: bytes) -> str:
    # Keys are not encrypted, so a digest in a key would give the content away.
    draft.put(key := kind + secrets.token_urlsafe(9), data)
    return key


def _get_all(view: View, keys: Collection[str]) -> dict[str, bytes]:
    found = view.get_many(keys)
    if len(found) < len(set(keys)):
        raise DataError("A checkpoint refers to a value that this thread does not hold.")
    return found


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
